//! The request guard. It allocates nothing; what it accepts, `kafka-protocol` decodes, in memory
//! that the number of elements bounds; and bytes after a request change nothing.

#![no_main]

#[path = "../../../../broker/protocol/tests/guard"]
mod tests {
    #[allow(dead_code, reason = "the guard's tests use more of a sample")]
    pub mod samples;
}

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use penstock_protocol::{GuardError, guard, served};

use tests::samples::sample;

const MAX_ELEMENTS: usize = 255;
/// The largest element is a node of the tree that holds unknown tagged fields.
const MOST_BYTES_PER_ELEMENT: u64 = 512;

type Decodes = fn(Bytes, i16) -> bool;

static DECODERS: LazyLock<BTreeMap<i16, Decodes>> = LazyLock::new(|| {
    let decoders = served().map(|(api, it)| (api as i16, sample(api, *it.start(), 0).decodes));
    decoders.collect()
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let kinds = served().flat_map(|(api, versions)| versions.map(move |version| (api, version)));
    kinds.flat_map(|(api, version)| (0..3).map(move |seed| sample(api, version, seed).frame))
}

fuzz_target!(init: penstock_fuzz::sow(seeds()), |frame: &[u8]| check(frame));

fn check(frame: &[u8]) {
    let mut verdict = None;
    let guarding = allocation_counter::measure(|| verdict = guard(frame, MAX_ELEMENTS).ok());
    assert_eq!(guarding.count_total, 0);
    let Some(head) = verdict else {
        return;
    };
    head.client_id(frame);
    assert_eq!(guard(&[frame, &[0xff; 9]].concat(), MAX_ELEMENTS), Ok(head));

    let limits = [0, 1, 3, 7, 15, 31, 63, 127, MAX_ELEMENTS];
    let elements = limits[limits.partition_point(|limit| match guard(frame, *limit) {
        Ok(_) => false,
        Err(GuardError::TooManyElements { .. }) => true,
        Err(other) => panic!("a lower limit gave: {other}"),
    })];
    let decodes = DECODERS[&(head.api as i16)];
    let body = Bytes::copy_from_slice(&frame[head.body_start..]);
    let decoding = allocation_counter::measure(|| assert!(decodes(body.clone(), head.version)));
    let most = (elements as u64 + 1) * MOST_BYTES_PER_ELEMENT;
    assert!(decoding.bytes_total <= most, "{head:?}: {decoding:?}");
}
