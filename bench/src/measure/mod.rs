//! Instruments: latency histograms, and what Linux says of a process or a folder.

mod latency;
mod machine;

pub(crate) use latency::{Latencies, Percentiles};
pub(crate) use machine::{FileSystem, cpu_seconds, resident_bytes};
