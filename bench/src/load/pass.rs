//! What one pass of load is to do.

use std::time::Duration;

use super::schedule::Pace;
use crate::cluster::MetricsListener;
use crate::workload::{Acks, Workload};

#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) acks: Acks,
    /// `None` sends as fast as the broker takes records.
    pub(crate) pace: Option<Pace>,
    pub(crate) length: Duration,
    pub(crate) broker_pids: &'a [u32],
    /// Those of every broker, or none.
    pub(crate) metrics: &'a [MetricsListener],
    /// Whether each produce asks the broker where its time went. Only Penstock answers.
    pub(crate) asks_for_stages: bool,
    /// What the progress line calls the pass.
    pub(crate) label: &'a str,
}

impl<'a> Pass<'a> {
    /// For the workload's whole duration, at its rate if it has one, on brokers of unknown cost.
    pub(crate) fn new(workload: &'a Workload, acks: Acks, label: &'a str) -> Pass<'a> {
        Pass {
            workload,
            acks,
            pace: workload.rate.map(|rate| Pace {
                records_per_s: rate as f64,
                burst: 1,
            }),
            length: workload.duration,
            broker_pids: &[],
            metrics: &[],
            asks_for_stages: false,
            label,
        }
    }
}
