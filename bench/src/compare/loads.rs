//! The workloads that are one load on one broker.

use super::figures::{Sample, Side, Target, mib};
use super::stage::{Load, Stage};
use crate::error::Error;
use crate::load::Reading;

fn megabytes(records: f64, load: &Load) -> f64 {
    records * load.workload.record_size as f64 / 1e6
}

fn resident(reading: &Reading) -> Sample {
    ("resident MiB", mib(reading.broker_resident_bytes), None)
}

pub(super) fn small(stage: &mut Stage<'_>) -> Result<(), Error> {
    let load = stage.load(32, 1);
    stage.warm(&[&load])?;
    for side in stage.turns() {
        let reading = stage.pass(side, &load)?.reading;
        let samples = [
            (
                "records per CPU-second",
                reading.records_per_cpu_s(),
                Some(Target::RatioAtLeast(3.0)),
            ),
            ("records a second", reading.records_per_s(), None),
            resident(&reading),
        ];
        stage.note(side, &samples)?;
    }
    Ok(())
}

fn bulk_load(stage: &Stage<'_>) -> Load {
    let mut load = stage.load(4, 128);
    load.workload.consumers = 1;
    load
}

pub(super) fn bulk(stage: &mut Stage<'_>) -> Result<(), Error> {
    let load = bulk_load(stage);
    stage.warm(&[&load])?;
    for side in stage.turns() {
        let reading = stage.pass(side, &load)?.reading;
        let per_cpu_s = megabytes(reading.records_per_cpu_s(), &load);
        let samples = [
            (
                "MB per CPU-second",
                per_cpu_s,
                Some(Target::RatioAtLeast(1.5)),
            ),
            (
                "MB a second",
                megabytes(reading.records_per_s(), &load),
                None,
            ),
            resident(&reading),
        ];
        stage.note(side, &samples)?;
    }
    Ok(())
}

/// The disk is measured just before each run, since its speed drifts.
pub(super) fn bulk_synced(stage: &mut Stage<'_>) -> Result<(), Error> {
    let load = bulk_load(stage).synced();
    stage.warm(&[&load])?;
    for side in stage.turns() {
        let disk = stage
            .probe(stage.plan.duration / 2)?
            .buffered()?
            .bytes_per_s
            / 1e6;
        let reading = stage.pass(side, &load)?.reading;
        let rate = megabytes(reading.records_per_s(), &load);
        let samples = [
            (
                "% of the disk's rate",
                rate / disk * 100.0,
                Some(Target::AtLeast(85.0)),
            ),
            ("MB a second", rate, None),
            (
                "MB per CPU-second",
                megabytes(reading.records_per_cpu_s(), &load),
                None,
            ),
            (
                "the disk's MB a second, buffered with fdatasync",
                disk,
                None,
            ),
        ];
        stage.note(side, &samples)?;
    }
    Ok(())
}

/// A request has 16 records, which their keys spread over about as many partitions.
pub(super) fn keyed_synced(stage: &mut Stage<'_>) -> Result<(), Error> {
    let mut load = stage.load(50, 16).synced();
    load.workload.partitions = 256;
    load.workload.keys = 1 << 20;
    stage.warm(&[&load])?;
    for side in stage.turns() {
        let reading = stage.pass(side, &load)?.reading;
        let samples = [
            (
                "records a second",
                reading.records_per_s(),
                Some(Target::RatioAtLeast(5.0)),
            ),
            ("records per CPU-second", reading.records_per_cpu_s(), None),
        ];
        stage.note(side, &samples)?;
    }
    Ok(())
}

/// Every run is offered half of what one shard sustains. Kafka has no shards to choose.
pub(super) fn scaling(stage: &mut Stage<'_>) -> Result<(), Error> {
    let mut load = stage.load(32, 1);
    load.workload.partitions = 64;
    let on = |shards, load: &Load| Load {
        shards: Some(shards),
        ..load.clone()
    };
    let rate = stage
        .pass(Side::Penstock, &on(1, &load))?
        .reading
        .records_per_s()
        / 2.0;
    let load = load.at(rate);
    stage.warm(&[&load])?;
    let micros = |reading: Reading| 1e6 / reading.records_per_cpu_s().max(1.0);
    for side in stage.turns() {
        let two = stage.pass(side, &on(2, &load))?.reading;
        if side == Side::Penstock {
            let one = micros(stage.pass(side, &on(1, &load))?.reading);
            let samples = [
                (
                    "CPU per record, two shards ÷ one",
                    micros(two) / one,
                    Some(Target::AtMost(1.25)),
                ),
                ("CPU µs per record, one shard", one, None),
            ];
            stage.note(side, &samples)?;
        }
        let samples = [
            ("CPU µs per record, two shards", micros(two), None),
            ("records a second", two.records_per_s(), None),
        ];
        stage.note(side, &samples)?;
    }
    Ok(())
}
