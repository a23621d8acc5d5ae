//! Runs a range of seeds, reports those that fail, and adds up their counted events.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

use super::cluster::{RunReport, Trace};

/// The counted events of all the seeds that ran.
pub(super) struct Totals {
    pub runs: u64,
    counts: BTreeMap<&'static str, u64>,
}

impl Totals {
    pub fn of(&self, event: &str) -> u64 {
        self.counts.get(event).copied().unwrap_or(0)
    }
}

/// Runs every seed, even after one has failed, and then panics if any did.
pub(super) fn run_seeds(default_count: u64, run: fn(u64, Trace) -> RunReport) -> Totals {
    let seeds = seeds(default_count);
    let trace = Trace::from_environment();
    let mut counts = BTreeMap::new();
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        let Ok(report) = catch_unwind(|| run(seed, trace)) else {
            eprintln!("failed with PENSTOCK_TEST_SEED={seed}");
            failed.push(seed);
            continue;
        };
        for (event, count) in report.counts {
            *counts.entry(event).or_default() += count;
        }
    }
    eprintln!("seeds {seeds:?}: {counts:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    Totals {
        runs: seeds.end - seeds.start,
        counts,
    }
}

/// The first `count` seeds, unless the environment names others.
fn seeds(count: u64) -> Range<u64> {
    let number = |name: &str| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = number("PENSTOCK_TEST_FIRST_SEED").unwrap_or(1);
    let many = first..first + number("PENSTOCK_TEST_SEEDS").unwrap_or(count);
    number("PENSTOCK_TEST_SEED").map_or(many, |seed| seed..seed + 1)
}
