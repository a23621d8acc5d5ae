//! Sends the same seeded requests, valid and invalid, to Penstock and to Apache Kafka, and compares
//! the replies. A difference fails the test unless [`accepted`] lists it.
//!
//! `PENSTOCK_TEST_KAFKA=HOST:PORT` names a lone Kafka node that was started with the settings in
//! `kafka.properties`. Without it the comparison is skipped. `PENSTOCK_TEST_SEEDS=N` runs at least
//! N seeds, from `PENSTOCK_TEST_FIRST_SEED` or 1, and `PENSTOCK_TEST_SEED=N` replays one.

// The end-to-end tests use the rest of these.
#[allow(dead_code)]
#[path = "../end_to_end/batch.rs"]
mod batch;
#[allow(dead_code)]
#[path = "../end_to_end/broker.rs"]
mod broker;
#[allow(dead_code)]
#[path = "../end_to_end/driver.rs"]
mod driver;
#[allow(dead_code)]
#[path = "../end_to_end/socket.rs"]
mod socket;

/// A message with these fields set. Struct syntax can't make one, as they are non-exhaustive.
macro_rules! new {
    ($($kind:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$($kind)::+>::default();
        $(message.$field = $value;)*
        message
    }};
}

mod accepted;
mod compare;
mod draw;
mod pair;
mod report;
mod site;
mod tree;

mod access;
mod classic;
mod cluster;
mod consumer;
mod offsets;
mod records;
mod topics;
mod transactions;

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use crate::broker::Broker;
use crate::pair::Pair;
use crate::report::Report;
use crate::site::Site;

const DEFAULT_SEEDS: u64 = 6;

/// A family's name, and what it does with one seed.
type Family = (&'static str, fn(&mut Pair<'_>));

const FAMILIES: [Family; 7] = [
    ("access", access::run),
    ("classic", classic::run),
    ("cluster", cluster::run),
    ("consumer", consumer::run),
    ("records", records::run),
    ("topics", topics::run),
    ("transactions", transactions::run),
];

fn seeds() -> Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = number("PENSTOCK_TEST_FIRST_SEED").unwrap_or(1);
    let count = DEFAULT_SEEDS.max(number("PENSTOCK_TEST_SEEDS").unwrap_or(0));
    number("PENSTOCK_TEST_SEED").map_or(first..first + count, |seed| seed..seed + 1)
}

#[test]
fn penstock_answers_as_kafka_does() {
    let Ok(kafka) = std::env::var("PENSTOCK_TEST_KAFKA") else {
        return eprintln!("skipped: PENSTOCK_TEST_KAFKA doesn't name a Kafka to compare with");
    };
    let settings = include_str!("kafka.properties").lines();
    let settings = settings.filter(|line| line.starts_with(char::is_alphabetic));
    let broker = Broker::start(&Vec::from_iter(settings));
    let addresses = [broker.address(), kafka];
    for address in &addresses {
        Site::connect(address).prepare();
    }

    let report = Mutex::new(Report::new(Site::connect(&addresses[0]).advertised()));
    let is_complete = thread::scope(|scope| {
        let threads = (0..).zip(FAMILIES).map(|(index, (family, run))| {
            let (addresses, report) = (&addresses, &report);
            let each_seed = move || {
                for seed in seeds() {
                    run(&mut Pair::new(addresses, seed, index, report));
                }
            };
            let thread = thread::Builder::new().name(family.to_owned());
            thread.spawn_scoped(scope, each_seed).unwrap()
        });
        let outcomes = Vec::from_iter(threads).into_iter().map(|it| it.join());
        outcomes.filter(Result::is_err).count() == 0
    });
    // Its log has a line for each refusal, which would bury the differences.
    drop(broker);

    let report = report.into_inner().unwrap();
    println!("seeds {:?}: {report}", seeds());
    assert!(is_complete, "a sequence broke off");
    assert!(report.agrees(), "Penstock and Kafka differ, as shown above");
    if seeds().count() > 1 {
        assert_eq!(report.never_compared(), [], "these were never compared");
    }
}
