//! `tail`, `sustained` and `curve`: one broker with ordinary batches, each broker on its default
//! flush policy. So Penstock syncs before every acknowledgement, and Kafka never does.

use super::catalog::Shape;
use super::load_plan::Load;
use super::runner::Runner;
use super::sample::{Sample, latency_ms, megabytes};
use super::target::Target;
use crate::error::Error;
use crate::load::Outcome;
use crate::workload::Acks;

pub(super) const TAIL: &[Shape] = &[
    Shape::top("16k-4p-10%", 16, 4).at(10),
    Shape::top("16k-4p-25%", 16, 4).at(25),
    Shape::top("16k-64p-10%", 16, 64).at(10),
    Shape::top("16k-64p-25%", 16, 64).at(25),
    Shape::top("4k-256p-10%", 4, 256).at(10),
    Shape::top("4k-256p-25%", 4, 256).at(25),
];
pub(super) const SUSTAINED: &[Shape] =
    &[Shape::top("16k-4p", 16, 4), Shape::top("16k-64p", 16, 64)];
pub(super) const CURVE: &[Shape] = &[
    Shape::top("16k-4p-10%", 16, 4).at(10),
    Shape::top("16k-4p-25%", 16, 4).at(25),
    Shape::top("16k-4p-40%", 16, 4).at(40),
    Shape::top("16k-4p-55%", 16, 4).at(55),
    Shape::top("16k-4p-70%", 16, 4).at(70),
    Shape::top("16k-64p-10%", 16, 64).at(10),
    Shape::top("16k-64p-25%", 16, 64).at(25),
    Shape::top("16k-64p-40%", 16, 64).at(40),
    Shape::top("16k-64p-55%", 16, 64).at(55),
    Shape::top("16k-64p-70%", 16, 64).at(70),
];

/// The figures from which the chart of latency against rate is drawn.
pub(super) const P99: &str = "p99 ms";
pub(super) const OFFERED: &str = "MB a second offered";
pub(super) const ACHIEVED: &str = "MB a second";

/// 32 producers with `acks=all`, whose batches are always full.
pub(super) fn load_of(runner: &mut Runner<'_>, shape: Shape) -> Result<Load, Error> {
    let mut load = runner.load(32, shape.batch_records);
    load.workload.partitions = shape.partitions;
    load.acks = Acks::All;
    load.burst = shape.batch_records.into();
    let Some(percent) = shape.percent_of_disk else {
        return Ok(load);
    };
    let mb_per_s = runner.reference_mb_per_s()? * f64::from(percent) / 100.0;
    Ok(load.at(mb_per_s / megabytes(1.0)))
}

pub(super) fn tail(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    let p99 = Target::RatioOrDurableWrites {
        ratio: 1.5,
        writes: 2.0,
    };
    paced(runner, shape, Some(p99), Some(Target::RatioAtMost(2.0)))
}

pub(super) fn curve(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    paced(runner, shape, None, None)
}

fn paced(
    runner: &mut Runner<'_>,
    shape: Shape,
    p99: Option<Target>,
    p999: Option<Target>,
) -> Result<(), Error> {
    let load = load_of(runner, shape)?;
    runner.warm(&load)?;
    runner.rounds(|runner, side, _| {
        let outcome = runner.pass(side, &load.by_default_of(side))?;
        latencies(&outcome, p99, p999)
    })
}

/// The figures of a run at an offered rate.
pub(super) fn latencies(
    outcome: &Outcome,
    p99: Option<Target>,
    p999: Option<Target>,
) -> Result<Vec<Sample>, Error> {
    let latency = latency_ms(outcome)?;
    let offered = outcome.pace.expect("the run was paced").records_per_s;
    let reading = &outcome.reading;
    Ok(vec![
        (P99, latency.p99, p99),
        ("p99.9 ms", latency.p999, p999),
        ("p50 ms", latency.p50, None),
        (OFFERED, megabytes(offered), None),
        (ACHIEVED, megabytes(reading.records_per_s()), None),
        (
            "MB per CPU-second",
            megabytes(reading.records_per_cpu_s()),
            None,
        ),
    ])
}

pub(super) fn sustained(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    let load = load_of(runner, shape)?;
    let target = Target::RatioOrDiskRate {
        ratio: 1.0,
        percent_of_disk: if shape.partitions <= 4 { 85.0 } else { 70.0 },
    };
    runner.warm(&load)?;
    runner.rounds(|runner, side, disk| {
        let reading = runner.pass(side, &load.by_default_of(side))?.reading;
        let rate = megabytes(reading.records_per_s());
        Ok(vec![
            ("records a second", reading.records_per_s(), Some(target)),
            (ACHIEVED, rate, None),
            ("% of the disk's rate", rate / disk.mb_per_s * 100.0, None),
            (
                "MB per CPU-second",
                megabytes(reading.records_per_cpu_s()),
                None,
            ),
        ])
    })
}
