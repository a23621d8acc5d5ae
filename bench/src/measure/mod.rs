//! Instruments: latency histograms, and what Linux says of a process or a folder.

mod latency;
mod machine;
mod spread;
mod stages;
mod timeline;

pub(crate) use latency::{Latencies, Percentiles};
pub(crate) use machine::{
    FileSystem, bytes_read_from_disk, compiler_seconds, cpu_seconds, resident_bytes,
    stolen_seconds, thread_busy_ns,
};
pub(crate) use spread::Spread;
pub(crate) use stages::{Means, Split, StageTimes};
pub(crate) use timeline::{Moment, Timeline};
