//! `slow-disk`: one broker on a volume like a cloud disk, with both brokers syncing.
//!
//! It runs on whatever volume holds the brokers' folder. Its targets are set for one with about
//! 1 ms of latency, 3,000 operations a second and 125 MB a second.

use super::catalog::Shape;
use super::defaults::{latencies, load_of};
use super::loads::{keyed, share_of_disk};
use super::runner::Runner;
use super::sample::latency_ms;
use super::target::Target;
use crate::error::Error;

const KEYED: &str = "keyed";

pub(super) const SHAPES: &[Shape] = &[
    Shape::top("16k-4p", 16, 4),
    Shape::top("16k-64p-25%", 16, 64).at(25),
    Shape::named(KEYED),
];

pub(super) fn slow_disk(runner: &mut Runner<'_>, shape: Shape) -> Result<(), Error> {
    if shape.name == KEYED {
        return keyed(runner, Target::RatioAtLeast(10.0));
    }
    let load = load_of(runner, shape)?.synced();
    if shape.percent_of_disk.is_none() {
        return share_of_disk(runner, &load, Target::AtLeast(75.0));
    }
    runner.warm(&load)?;
    runner.rounds(|runner, side, disk| {
        let outcome = runner.pass(side, &load)?;
        let writes = latency_ms(&outcome)?.p99 / disk.write_p50_ms;
        let mut samples = latencies(&outcome, None, None)?;
        samples.push(("p99 ÷ one durable write", writes, Some(Target::AtMost(5.0))));
        Ok(samples)
    })
}
