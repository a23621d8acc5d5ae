//! Incremental fetches: the broker remembers partitions and answers only for those that changed.

use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::batch::Batch;
use crate::driver::{Driver, FETCH, FOR_EVER_MS, Topic, batches, code};

struct FetchSession {
    topic: Topic,
    id: i32,
    epoch: i32,
}

impl FetchSession {
    /// Opens a fetch session on the first two of a new topic's three partitions.
    fn open(driver: &mut Driver, version: i16) -> FetchSession {
        let topic = driver.create(3, &[]);
        let response = driver.call(
            version,
            &topic.fetch(&[(0, 0), (1, 0)]).with_session_epoch(0),
        );
        assert_eq!(summary(&response), [(0, 0, 0), (1, 0, 0)]);
        assert_ne!(response.session_id, 0);
        FetchSession {
            topic,
            id: response.session_id,
            epoch: 0,
        }
    }

    /// The next request, naming only these positions.
    fn next(&mut self, positions: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request = self.topic.fetch(positions);
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
    }
}

/// Each partition that was answered for, with its error code and its number of batches.
#[track_caller]
fn summary(response: &FetchResponse) -> Vec<(i32, i16, usize)> {
    assert_eq!(response.error_code, 0);
    let partitions = response
        .responses
        .iter()
        .flat_map(|topic| &topic.partitions);
    let mut summary: Vec<_> = partitions
        .map(|answer| {
            (
                answer.partition_index,
                answer.error_code,
                batches(answer).len(),
            )
        })
        .collect();
    summary.sort();
    summary
}

#[track_caller]
fn assert_fails(response: FetchResponse, error: i16) {
    assert_eq!(
        (response.error_code, response.session_id, response.responses),
        (error, 0, vec![])
    );
}

#[test]
fn every_version_answers_only_for_what_changed() {
    let mut driver = Driver::start();
    for version in 7..=13 {
        let mut session = FetchSession::open(&mut driver, version);
        let quiet = driver.call(version, &session.next(&[]));
        assert_eq!(
            (quiet.error_code, quiet.session_id, quiet.responses),
            (0, session.id, vec![])
        );

        driver
            .produce(&session.topic, 1, &Batch::of(&["v"]))
            .unwrap();
        for _until_the_offset_moves in 0..2 {
            assert_eq!(
                summary(&driver.call(version, &session.next(&[]))),
                [(1, 0, 1)]
            );
        }
        assert_eq!(summary(&driver.call(version, &session.next(&[(1, 1)]))), []);
    }
}

#[test]
fn partitions_can_be_added_and_forgotten() {
    let mut driver = Driver::start();
    for version in [7, 12, 13] {
        let mut session = FetchSession::open(&mut driver, version);
        let topic = session.topic.clone();
        assert_eq!(
            summary(&driver.call(version, &session.next(&[(2, 0)]))),
            [(2, 0, 0)]
        );
        for partition in 0..3 {
            driver
                .produce(&topic, partition, &Batch::of(&["v"]))
                .unwrap();
        }
        let forgotten = ForgottenTopic::default()
            .with_topic(topic.name)
            .with_topic_id(topic.id)
            .with_partitions(vec![0]);
        let request = session
            .next(&[])
            .with_forgotten_topics_data(vec![forgotten]);
        assert_eq!(
            summary(&driver.call(version, &request)),
            [(1, 0, 1), (2, 0, 1)]
        );
        assert_eq!(
            summary(&driver.call(version, &session.next(&[(1, 1), (2, 1)]))),
            []
        );
    }
}

#[test]
fn a_fetch_that_names_no_partition_waits_and_wakes_on_data() {
    let mut driver = Driver::start();
    let mut session = FetchSession::open(&mut driver, FETCH);
    let sent = Instant::now();
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[]).with_max_wait_ms(300))),
        []
    );
    // A lower bound, which no load on the machine can break.
    assert!(sent.elapsed() >= Duration::from_millis(250));

    let pending = driver
        .client
        .send(FETCH, &session.next(&[]).with_max_wait_ms(FOR_EVER_MS))
        .unwrap();
    Driver::connect(&driver.address)
        .produce(&session.topic, 1, &Batch::of(&["v"]))
        .unwrap();
    assert_eq!(
        summary(&driver.client.receive(pending).unwrap()),
        [(1, 0, 1)]
    );
}

#[test]
fn a_partition_that_gave_data_goes_to_the_back_of_the_queue() {
    let mut driver = Driver::start();
    let mut session = FetchSession::open(&mut driver, FETCH);
    for partition in [0, 0, 1, 1] {
        driver
            .produce(&session.topic, partition, &Batch::sized(1000))
            .unwrap();
    }
    // The second partition has no room, but its new high watermark is news.
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[]).with_max_bytes(1))),
        [(0, 0, 1), (1, 0, 0)]
    );
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[(0, 1)]).with_max_bytes(1))),
        [(1, 0, 1)]
    );
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[(1, 1)]).with_max_bytes(1))),
        [(0, 0, 1)]
    );
}

#[test]
fn an_error_is_repeated_for_as_long_as_it_lasts() {
    let mut driver = Driver::start();
    let mut session = FetchSession::open(&mut driver, FETCH);
    let out_of_range = [(0, code::OFFSET_OUT_OF_RANGE, 0)];
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[(0, 9)]))),
        out_of_range
    );
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[]))),
        out_of_range
    );
    assert_eq!(
        summary(&driver.call(FETCH, &session.next(&[(0, 0)]))),
        [(0, 0, 0)]
    );
}

#[test]
fn a_wrong_epoch_or_id_fails_the_fetch_and_spares_the_fetch_session() {
    let mut driver = Driver::start();
    let mut session = FetchSession::open(&mut driver, FETCH);
    let right = session.next(&[]);
    assert_fails(
        driver.call(FETCH, &right.clone().with_session_epoch(2)),
        code::INVALID_FETCH_SESSION_EPOCH,
    );
    assert_fails(
        driver.call(FETCH, &right.clone().with_session_id(session.id ^ 0x5555)),
        code::FETCH_SESSION_ID_NOT_FOUND,
    );
    assert_eq!(summary(&driver.call(FETCH, &right)), []);
    assert_fails(
        driver.call(FETCH, &right),
        code::INVALID_FETCH_SESSION_EPOCH,
    );
}

#[test]
fn a_full_fetch_ends_the_fetch_session_that_it_names() {
    let mut driver = Driver::start();
    for (epoch, opens_another) in [(-1, false), (0, true)] {
        let mut session = FetchSession::open(&mut driver, FETCH);
        let full = session
            .topic
            .fetch(&[(2, 0)])
            .with_session_id(session.id)
            .with_session_epoch(epoch);
        let response = driver.call(FETCH, &full);
        assert_eq!(summary(&response), [(2, 0, 0)]);
        assert_eq!(response.session_id != 0, opens_another);
        assert_fails(
            driver.call(FETCH, &session.next(&[])),
            code::FETCH_SESSION_ID_NOT_FOUND,
        );
    }
}

#[test]
fn names_and_ids_do_not_mix() {
    let mut driver = Driver::start();
    for (opened, continued) in [(12, 13), (13, 12)] {
        let mut session = FetchSession::open(&mut driver, opened);
        assert_fails(
            driver.call(continued, &session.next(&[])),
            code::FETCH_SESSION_TOPIC_ID_ERROR,
        );
    }
}

#[test]
fn an_old_topic_id_never_reads_the_topic_that_took_its_name() {
    let mut driver = Driver::start();
    let mut session = FetchSession::open(&mut driver, 13);
    let old = session.topic.clone();
    driver.delete(&old);
    assert_eq!(driver.try_create(7, old.creatable(3, &[])).error_code, 0);
    let new = driver.wait_for_topic(&old);
    driver.produce(&new, 0, &Batch::of(&["new"])).unwrap();

    let answers = summary(&driver.call(13, &session.next(&[])));
    assert_eq!(answers.len(), 2);
    assert!(
        answers
            .iter()
            .all(|&(_, error, batches)| error != 0 && batches == 0),
        "{answers:?}"
    );
    assert_eq!(
        driver.fetch_one(13, &old.fetch(&[(0, 0)])).error_code,
        code::UNKNOWN_TOPIC_ID
    );
}
