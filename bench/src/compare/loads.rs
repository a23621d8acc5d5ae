//! The workloads that are one load on one broker, with the same flush policy on both brokers.

use std::sync::Arc;

use super::catalog::Shape;
use super::certificate::Certificate;
use super::load_plan::Load;
use super::runner::Runner;
use super::sample::{Sample, megabytes, mib};
use super::side::Side;
use super::target::Target;
use crate::error::Error;
use crate::load::Reading;

fn resident(reading: &Reading) -> Sample {
    ("resident MiB", mib(reading.broker_resident_bytes), None)
}

pub(super) fn small(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let load = runner.load(32, 1);
    let target = Some(Target::RatioAtLeast(6.0));
    runner.warm(&load)?;
    runner.rounds(|runner, side, _| {
        let reading = runner.pass(side, &load)?.reading;
        Ok(vec![
            (
                "records per CPU-second",
                reading.records_per_cpu_s(),
                target,
            ),
            ("records a second", reading.records_per_s(), None),
            resident(&reading),
        ])
    })
}

fn bulk_load(runner: &Runner<'_>) -> Load {
    let mut load = runner.load(4, 128);
    load.workload.consumers = 1;
    load
}

pub(super) fn bulk(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let load = bulk_load(runner);
    cost_of_bytes(runner, &load, Some(Target::RatioAtLeast(2.0)))
}

pub(super) fn bulk_tls(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let mut load = bulk_load(runner);
    load.certificate = Some(Arc::new(Certificate::generate()?));
    cost_of_bytes(runner, &load, None)
}

fn cost_of_bytes(
    runner: &mut Runner<'_>,
    load: &Load,
    target: Option<Target>,
) -> Result<(), Error> {
    runner.warm(load)?;
    runner.rounds(|runner, side, _| {
        let reading = runner.pass(side, load)?.reading;
        Ok(vec![
            (
                "MB per CPU-second",
                megabytes(reading.records_per_cpu_s()),
                target,
            ),
            ("MB a second", megabytes(reading.records_per_s()), None),
            resident(&reading),
        ])
    })
}

pub(super) fn bulk_synced(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let load = bulk_load(runner).synced();
    share_of_disk(runner, &load, Target::AtLeast(90.0))
}

/// Sets the top rate of each run against what the disk gave just before it.
pub(super) fn share_of_disk(
    runner: &mut Runner<'_>,
    load: &Load,
    target: Target,
) -> Result<(), Error> {
    runner.warm(load)?;
    runner.rounds(|runner, side, disk| {
        let reading = runner.pass(side, load)?.reading;
        let rate = megabytes(reading.records_per_s());
        Ok(vec![
            (
                "% of the disk's rate",
                rate / disk.mb_per_s * 100.0,
                Some(target),
            ),
            ("MB a second", rate, None),
            (
                "MB per CPU-second",
                megabytes(reading.records_per_cpu_s()),
                None,
            ),
        ])
    })
}

pub(super) fn keyed_synced(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    keyed(runner, Target::RatioAtLeast(25.0))
}

/// A request has 16 records, which their keys spread over about as many partitions.
pub(super) fn keyed(runner: &mut Runner<'_>, target: Target) -> Result<(), Error> {
    let mut load = runner.load(50, 16).synced();
    load.workload.partitions = 256;
    load.workload.keys = 1 << 20;
    runner.warm(&load)?;
    runner.rounds(|runner, side, _| {
        let reading = runner.pass(side, &load)?.reading;
        Ok(vec![
            ("records a second", reading.records_per_s(), Some(target)),
            ("records per CPU-second", reading.records_per_cpu_s(), None),
        ])
    })
}

/// Every run is offered half of what one shard sustains. Kafka has no shards to choose.
pub(super) fn scaling(runner: &mut Runner<'_>, _: Shape) -> Result<(), Error> {
    let mut load = runner.load(32, 1);
    load.workload.partitions = 64;
    let on = |shards, load: &Load| Load {
        shards: Some(shards),
        ..load.clone()
    };
    let top = runner.pass(Side::Penstock, &on(1, &load))?.reading;
    let load = load.at(top.records_per_s() / 2.0);
    runner.warm(&load)?;
    let micros = |reading: Reading| 1e6 / reading.records_per_cpu_s().max(1.0);
    runner.rounds(|runner, side, _| {
        let two = runner.pass(side, &on(2, &load))?.reading;
        let mut samples = vec![
            ("CPU µs per record, two shards", micros(two), None),
            ("records a second", two.records_per_s(), None),
        ];
        if side == Side::Penstock {
            let one = micros(runner.pass(side, &on(1, &load))?.reading);
            let target = Some(Target::AtMost(1.1));
            samples.push((
                "CPU per record, two shards ÷ one",
                micros(two) / one,
                target,
            ));
            samples.push(("CPU µs per record, one shard", one, None));
        }
        Ok(samples)
    })
}
