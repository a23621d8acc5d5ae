//! The Penstock lab: load and measurement for any Kafka broker.
//!
//! A [`Lab`] offers a [`Workload`] to a [`Target`] at each level of [`Acks`], reads every record
//! back, and gathers a [`Report`]. A [`Sweep`] does so for every combination in a [`Scenario`],
//! and [`Compare`] for the named workloads, beside Apache Kafka. [`Faults`] shows what settings
//! lose. The load reaches brokers over TCP only. A [`Cluster`] runs Penstock brokers on loopback,
//! for the lab or for anyone else.

#![warn(missing_docs)]

mod cluster;
mod compare;
mod error;
mod faults;
mod lab;
mod load;
mod measure;
mod report;
mod saved;
mod storage;
mod sweep;
mod sys;
mod workload;

pub use cluster::{Cluster, Cpus, Kafka, Launch};
pub use compare::{Compare, Comparison};
pub use error::Error;
pub use faults::{FaultScenario, Faults, LossReport, SCENARIOS};
pub use lab::{Lab, Target};
pub use report::{Origin, Report};
pub use saved::Saved;
pub use storage::{BackEnd, DiskReport, EngineLoad, EngineReport};
pub use sweep::{Findings, Scenario, Sweep};
pub use workload::{Acks, Workload};
