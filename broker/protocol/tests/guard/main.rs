//! The guard against `kafka-protocol`'s encoder and decoder, at every served version.

mod causes;
mod samples;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use penstock_protocol::{GuardError, Head, ServedApi, guard, served};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use samples::{Sample, sample};

struct Case {
    api: ApiKey,
    version: i16,
    seed: u64,
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{:?} version {}, seed {}",
                self.api, self.version, self.seed
            );
        }
    }
}

fn for_each_sample(seeds: u64, mut check: impl FnMut(&Case, Sample)) {
    for (api, versions) in served() {
        for version in versions {
            for seed in 0..seeds {
                check(&Case { api, version, seed }, sample(api, version, seed));
            }
        }
    }
}

/// The guard's promise, for any bytes after the sample's key and version. Says if they passed.
fn passes_only_if_safe(sample: &Sample, frame: Vec<u8>) -> bool {
    const MAX_ELEMENTS: usize = 100;
    // The largest element is a node of the tree that holds unknown tagged fields.
    const MOST_BYTES_PER_ELEMENT: usize = 512;

    let mut verdict = None;
    let guarding = allocation_counter::measure(|| verdict = guard(&frame, MAX_ELEMENTS).ok());
    assert_eq!(guarding.count_total, 0);
    let Some(head) = verdict else {
        return false;
    };
    let elements = (0..=MAX_ELEMENTS)
        .find(|&limit| guard(&frame, limit).is_ok())
        .unwrap();
    let body = Bytes::from(frame).slice(head.body_start..);
    let decoding = allocation_counter::measure(|| {
        assert!((sample.decodes)(body.clone(), head.version), "{body:?}")
    });
    assert!(
        decoding.bytes_total as usize <= (elements + 1) * MOST_BYTES_PER_ELEMENT,
        "{decoding:?}"
    );
    true
}

#[test]
fn whatever_the_crate_encodes_passes_with_its_exact_number_of_elements() {
    for_each_sample(100, |case, sample| {
        let head = Head {
            api: case.api,
            served: ServedApi::from_key(case.api).unwrap(),
            version: case.version,
            correlation_id: sample.correlation_id,
            body_start: sample.body_start,
            flexible: case.api.request_header_version(case.version) == 2,
        };
        assert_eq!(guard(&sample.frame, sample.elements), Ok(head));
        if let Some(max_elements) = sample.elements.checked_sub(1) {
            assert_eq!(
                guard(&sample.frame, max_elements),
                Err(GuardError::TooManyElements { max_elements })
            );
        }
    });
}

/// With the test above, this shows that the walk ends exactly where the encoder did.
#[test]
fn no_prefix_of_a_request_passes_and_trailing_bytes_change_nothing() {
    for_each_sample(
        20,
        |_,
         Sample {
             frame, elements, ..
         }| {
            for length in 0..frame.len() {
                let verdict = guard(&frame[..length], elements);
                let ran_out = matches!(
                    verdict,
                    Err(GuardError::Truncated { .. } | GuardError::ImpossibleCount { .. })
                );
                assert!(ran_out, "{length} bytes: {verdict:?}");
            }
            assert_eq!(
                guard(&[&frame[..], &[0xff; 9]].concat(), elements),
                guard(&frame, elements)
            );
        },
    );
}

fn mutate(frame: &mut Vec<u8>, random: &mut SmallRng) {
    const TELLING: [&[u8]; 9] = [
        &[0],
        &[1],
        &[0x80],
        &[0xff],
        &[0xff; 2],
        &[0xff; 4],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x07],
        &[0x81, 0x80, 0x80, 0x80, 0x10],
    ];
    let start = random.random_range(4..=frame.len());
    let noise = [random.random()];
    let new = if random.random() {
        &noise
    } else {
        *TELLING.choose(random).unwrap()
    };
    let replaced = if random.random() {
        new.len()
    } else {
        random.random_range(0..3)
    };
    frame.splice(
        start..frame.len().min(start + replaced),
        new.iter().copied(),
    );
}

#[test]
fn a_mutated_request_that_passes_decodes_in_bounded_memory() {
    let mut passed = 0;
    let mut refused = 0;
    for_each_sample(40, |case, sample| {
        let mut random = SmallRng::seed_from_u64(case.seed);
        for _ in 0..40 {
            let mut frame = sample.frame.clone();
            for _ in 0..random.random_range(1..4) {
                mutate(&mut frame, &mut random);
            }
            *if passes_only_if_safe(&sample, frame) {
                &mut passed
            } else {
                &mut refused
            } += 1;
        }
    });
    assert!(
        passed > 10_000 && refused > 10_000,
        "{passed} passed, {refused} refused"
    );
}

#[test]
fn a_random_body_that_passes_decodes_in_bounded_memory() {
    let mut passed = 0;
    for_each_sample(10, |case, sample| {
        let mut random = SmallRng::seed_from_u64(case.seed);
        // Small bytes make plausible counts and tags, and so get deep into a layout.
        for highest in [1, 2, 3, 255].repeat(25) {
            let mut frame = sample.frame[..sample.body_start].to_vec();
            frame
                .extend((0..random.random_range(0..150)).map(|_| random.random_range(0..=highest)));
            passed += usize::from(passes_only_if_safe(&sample, frame));
        }
    });
    assert!(passed > 1000, "only {passed} passed");
}
