//! `promise` and `replicated`: three brokers, three replicas and `acks=all`.
//!
//! `promise` sets Penstock synced beside Kafka unsynced, and `replicated` gives both one policy.
//! Top rates come first, because latency is measured at half the median of Kafka's.

use super::catalog::Shape;
use super::load_plan::{Load, REPLICAS};
use super::runner::Runner;
use super::sample::{latency_ms, megabytes};
use super::target::Target;
use crate::error::Error;

pub(super) const PROMISE: &[Shape] = &[
    Shape::top("1k", 1, 16),
    Shape::top("16k", 16, 16),
    Shape::top("128k", 128, 16),
];
pub(super) const POLICIES: &[Shape] = &[Shape::named("unsynced"), Shape::named("synced")];

const TOP: &str = "top records a second";
const ACHIEVED: &str = "records a second in those runs";

fn load_of(runner: &Runner<'_>, shape: Shape) -> Load {
    let mut load = runner.load(32, shape.batch_records).replicated();
    load.workload.partitions = shape.partitions;
    load.burst = shape.batch_records.into();
    load
}

/// Alone, Penstock is offered half of its own top rate.
fn at_half_the_top_rate(runner: &Runner<'_>, load: &Load) -> Result<Load, Error> {
    let figure = runner.results.figure(runner.job, TOP);
    let top = figure.and_then(|figure| figure.kafka.or(figure.penstock));
    let top = top.expect("the top rate has been measured").median;
    if top == 0.0 {
        let cause = "nothing was acknowledged within a run: raise --duration or --max-disk";
        return Err(Error::Broker(cause.to_owned()));
    }
    Ok(load.at(top / 2.0))
}

pub(super) fn promise(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    let load = load_of(runner, shape);
    // The three brokers share one disk, which takes every record three times.
    let top = Target::RatioOrDiskRate {
        ratio: if shape.batch_records == 1 { 3.0 } else { 1.5 },
        percent_of_disk: 85.0 / f64::from(REPLICAS),
    };
    runner.warm(&load)?;
    runner.rounds(|runner, side, _| {
        let reading = runner.pass(side, &load.by_default_of(side))?.reading;
        Ok(vec![
            (TOP, reading.records_per_s(), Some(top)),
            ("top MB a second", megabytes(reading.records_per_s()), None),
            (
                "records per CPU-second at the top rate",
                reading.records_per_cpu_s(),
                None,
            ),
        ])
    })?;
    let load = at_half_the_top_rate(runner, &load)?;
    runner.rounds(|runner, side, _| {
        let outcome = runner.pass(side, &load.by_default_of(side))?;
        Ok(vec![
            (
                "p99 ms",
                latency_ms(&outcome)?.p99,
                Some(Target::RatioAtMost(1.0)),
            ),
            (ACHIEVED, outcome.reading.records_per_s(), None),
        ])
    })
}

pub(super) fn replicated(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    let (load, target) = match shape.name {
        "synced" => (load_of(runner, shape).synced(), None),
        _ => (load_of(runner, shape), Some(Target::RatioAtLeast(2.5))),
    };
    runner.warm(&load)?;
    runner.rounds(|runner, side, _| {
        let reading = runner.pass(side, &load)?.reading;
        Ok(vec![(TOP, reading.records_per_s(), None)])
    })?;
    let load = at_half_the_top_rate(runner, &load)?;
    runner.rounds(|runner, side, _| {
        let outcome = runner.pass(side, &load)?;
        Ok(vec![
            (
                "records per CPU-second",
                outcome.reading.records_per_cpu_s(),
                target,
            ),
            ("p99 ms", latency_ms(&outcome)?.p99, None),
            (ACHIEVED, outcome.reading.records_per_s(), None),
        ])
    })
}
