//! `replicated` and `promise`: three brokers, three replicas and `acks=all`.
//!
//! `promise` sets Penstock synced beside Kafka unsynced, so the two workloads share their runs.
//! Top rates come first, because latency is measured at half the median of Kafka's.

use super::figures::{Side, Target, p99_ms};
use super::stage::Stage;
use crate::error::Error;
use crate::load::Outcome;
use crate::measure::Spread;
use crate::workload::Acks;

const REPLICAS: u16 = 3;

/// The names of one flush policy's figures.
struct Policy {
    is_synced: bool,
    top: &'static str,
    p99: &'static str,
    cost: &'static str,
    rate: &'static str,
}

const POLICIES: [Policy; 2] = [
    Policy {
        is_synced: false,
        top: "top records a second, unsynced",
        p99: "p99 ms, unsynced",
        cost: "records per CPU-second, unsynced",
        rate: "records a second in those runs, unsynced",
    },
    Policy {
        is_synced: true,
        top: "top records a second, synced",
        p99: "p99 ms, synced",
        cost: "records per CPU-second, synced",
        rate: "records a second in those runs, synced",
    },
];

pub(super) fn replicated(stage: &mut Stage<'_>) -> Result<(), Error> {
    let mut unsynced = stage.load(32, 1).with("min.insync.replicas", 2);
    unsynced.workload.replicas = REPLICAS;
    unsynced.acks = Acks::All;
    let loads = [&unsynced, &unsynced.clone().synced()];
    let (wants_each, wants_promise) = (stage.plan.wants("replicated"), stage.plan.wants("promise"));
    let is_promised = |side, policy: &Policy| policy.is_synced == (side == Side::Penstock);
    // Alone, Penstock is offered half of its own top rate.
    let pacer = *stage.sides().last().expect("there is always Penstock");
    stage.warm(&loads[..if wants_each { 2 } else { 1 }])?;

    let mut tops = [Vec::new(), Vec::new()];
    for side in stage.turns() {
        for ((policy, load), tops) in POLICIES.iter().zip(loads).zip(&mut tops) {
            if !wants_each && !is_promised(side, policy) && (side != pacer || policy.is_synced) {
                continue;
            }
            let top = stage.pass(side, load)?.reading.records_per_s();
            tops.extend((side == pacer).then_some(top));
            stage.note_for("replicated", side, &[(policy.top, top, None)])?;
            if wants_promise && is_promised(side, policy) {
                let target = Some(Target::RatioAtLeast(1.0));
                stage.note_for("promise", side, &[("top records a second", top, target)])?;
                note_ceiling(stage, side, load.workload.record_size)?;
            }
        }
    }

    let rates = tops.map(|tops| Spread::of(tops).map_or(0.0, |top| top.median / 2.0));
    for side in stage.turns() {
        for ((policy, load), rate) in POLICIES.iter().zip(loads).zip(rates) {
            let is_kafkas_promise = side == Side::Kafka && is_promised(side, policy);
            if !wants_each && !is_kafkas_promise {
                continue;
            }
            let outcome = stage.pass(side, &load.at(rate))?;
            let samples = [
                (
                    policy.p99,
                    p99_ms(&outcome)?,
                    Some(Target::RatioAtMost(1.0 / 3.0)),
                ),
                (
                    policy.cost,
                    outcome.reading.records_per_cpu_s(),
                    Some(Target::RatioAtLeast(2.0)),
                ),
                (policy.rate, outcome.reading.records_per_s(), None),
            ];
            stage.note_for("replicated", side, &samples)?;
            if is_kafkas_promise {
                note_promise(stage, side, &outcome)?;
            }
        }
        if wants_promise && side == Side::Penstock {
            let outcome = stage.pass(side, &loads[1].at(rates[0]))?;
            note_promise(stage, side, &outcome)?;
        }
    }
    Ok(())
}

fn note_promise(stage: &mut Stage<'_>, side: Side, outcome: &Outcome) -> Result<(), Error> {
    let samples = [
        ("p99 ms", p99_ms(outcome)?, Some(Target::RatioAtMost(1.0))),
        (
            "records a second in those runs",
            outcome.reading.records_per_s(),
            None,
        ),
    ];
    stage.note_for("promise", side, &samples)
}

/// The three brokers share one disk, which bounds only the side that syncs.
fn note_ceiling(stage: &mut Stage<'_>, side: Side, record_size: usize) -> Result<(), Error> {
    if side == Side::Kafka {
        return Ok(());
    }
    let probe = stage.probe(stage.plan.duration / 4)?;
    let records = probe.buffered()?.bytes_per_s / f64::from(REPLICAS) / record_size as f64;
    let syncs = probe.growing()?;
    let samples = [
        (
            "the disk's records a second, written three times",
            records,
            None,
        ),
        (
            "the disk's syncs a second, one at a time",
            syncs.writes_per_s,
            None,
        ),
        (
            "the disk's p99 ms for a sync",
            syncs.latency_us.p99 as f64 / 1e3,
            None,
        ),
    ];
    stage.note_for("promise", side, &samples)
}
