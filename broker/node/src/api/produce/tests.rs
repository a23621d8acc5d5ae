//! Every way in which a produce can fail, against the table of what clients make of its error.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use penstock_engine::format::BatchError;
use penstock_engine::{AppendError, ProducerError};
use penstock_metadata::acl::Kind;

use crate::failure::Failure;

/// How both clients read an error, and so what its cause must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    PossiblyStored,
    Retriable,
    Permanent,
}

fn documented() -> BTreeMap<i16, Reading> {
    let page = include_str!("../../../../../docs/compatibility.md");
    let (_, section) = page.split_once("## Produce errors").unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with("|---"));
    let mut readings = BTreeMap::new();
    for row in rows.skip(1).take_while(|line| line.starts_with('|')) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let reading = match cells[3..6] {
            ["possibly stored", "retries", "retries"] => Reading::PossiblyStored,
            ["not stored", "retries", "retries"] => Reading::Retriable,
            ["not stored", ..] => Reading::Permanent,
            _ => panic!("a batch that may be stored must be retried: {row}"),
        };
        for error in cells[1].split(", ") {
            let (name, code) = error.trim_end_matches(')').split_once(" (").unwrap();
            let code = code.parse().unwrap();
            let known = format!("{:?}", Code::try_from_code(code).unwrap());
            assert_eq!(name.replace('_', ""), known.to_uppercase());
            readings.insert(code, reading);
        }
    }
    readings
}

fn causes() -> [(Reading, Vec<Failure>); 3] {
    let after_the_append = vec![
        Failure::TimedOut,
        Failure::Interrupted,
        Failure::NotEnoughReplicasAfterAppend,
    ];
    let retriable = vec![
        Failure::UnknownPartition,
        Failure::NotLeader,
        Failure::NotEnoughReplicas,
        Failure::AheadOfRefused,
        Failure::Unverified,
        Failure::Storage,
        AppendError::DiskFull.into(),
        AppendError::Stopped.into(),
        AppendError::Producer(ProducerError::TooMany { id: 1 }).into(),
        BatchError::Length(0).into(),
    ];
    let producer = |error| Failure::Append(AppendError::Producer(error));
    let permanent = vec![
        Failure::InvalidAcks(2),
        Failure::BatchTooLarge { size: 2, limit: 1 },
        Failure::Inflated(1),
        Failure::ZstdTooEarly,
        Failure::InternalTopic,
        Failure::Denied(Kind::Topic),
        Failure::Transactional,
        Failure::Transaction(Code::InvalidRequest),
        Failure::Transaction(Code::InvalidProducerIdMapping),
        Failure::Transaction(Code::TransactionAbortable),
        BatchError::TimestampType.into(),
        BatchError::Invalid("").into(),
        AppendError::LargerThanSegment(1).into(),
        producer(ProducerError::InTransaction { id: 1 }),
        producer(ProducerError::StaleEpoch {
            id: 1,
            sent: 0,
            current: 1,
        }),
        producer(ProducerError::OutOfOrder {
            id: 1,
            sent: 1,
            expected: 0,
        }),
    ];
    [
        (Reading::PossiblyStored, after_the_append),
        (Reading::Retriable, retriable),
        (Reading::Permanent, permanent),
    ]
}

#[test]
fn each_failure_has_an_error_that_clients_read_as_what_happened() {
    let documented = documented();
    let mut given = BTreeSet::new();
    for (reading, failures) in causes() {
        for failure in failures {
            let code = failure.code();
            assert_eq!(documented.get(&code), Some(&reading), "{failure:?}");
            assert_eq!(failure.is_retriable(), reading != Reading::Permanent);
            given.insert(code);
        }
    }
    assert_eq!(given, documented.into_keys().collect());
}
