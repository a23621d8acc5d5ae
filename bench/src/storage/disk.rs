//! What `penstock bench disk` found, as a table and as versioned JSON.

use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use serde::Serialize;

use super::probe::{Durable, Probe, Sequential};
use super::{Heading, check_limits};
use crate::error::Error;
use crate::report::Origin;
use crate::report::table::{Cells, cell, grid, millis, whole};

/// The bandwidth and the sync latency of one folder. `Display` gives the table, and `Serialize`
/// the JSON.
#[derive(Debug, Serialize)]
pub struct DiskReport {
    #[serde(flatten)]
    heading: Heading,
    sequential_buffered: Sequential,
    sequential_direct: Option<Sequential>,
    durable_growing: Durable,
    durable_zeroed: Option<Durable>,
}

impl DiskReport {
    /// Makes four measurements in `folder`, each for `duration` or until its file has `max_disk`
    /// bytes. Raising `stop` ends it early, with an error.
    pub fn measure(
        folder: &Path,
        duration: Duration,
        max_disk: u64,
        origin: Origin,
        stop: &AtomicBool,
    ) -> Result<DiskReport, Error> {
        check_limits(duration, max_disk)?;
        let probe = Probe::new(folder, duration, max_disk, stop)?;
        // The small writes go first, while the device has no backlog from the large ones.
        let mut report = DiskReport {
            heading: Heading::new("disk", origin, folder)?,
            durable_growing: probe.growing()?,
            durable_zeroed: probe.zeroed()?,
            sequential_buffered: probe.buffered()?,
            sequential_direct: probe.direct()?,
        };
        if report.sequential_direct.is_none() {
            let warning = format!("{} has no direct I/O", report.heading.file_system);
            report.heading.warnings.push(warning);
        }
        Ok(report)
    }

    /// What a reader should know before trusting the figures.
    pub fn warnings(&self) -> &[String] {
        &self.heading.warnings
    }
}

impl Display for DiskReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.heading)?;
        let large = [
            sequential("buffered, fdatasync", Some(self.sequential_buffered)),
            sequential("direct, fdatasync", self.sequential_direct),
        ];
        grid(f, large.into_iter())?;
        let small = [
            durable("growing file, fdatasync", Some(self.durable_growing)),
            durable("pre-zeroed, direct, DSYNC", self.durable_zeroed),
        ];
        grid(f, small.into_iter())
    }
}

fn sequential(method: &str, found: Option<Sequential>) -> Cells {
    vec![
        ("Sequential 1 MiB writes", method.to_owned()),
        ("MB/s", cell(found, |it| whole(it.bytes_per_s / 1e6))),
        ("MB", cell(found, |it| whole(it.bytes as f64 / 1e6))),
    ]
}

fn durable(method: &str, found: Option<Durable>) -> Cells {
    let latency = found.map(|it| it.latency_us);
    vec![
        ("Durable 4 KiB writes", method.to_owned()),
        ("writes/s", cell(found, |it| whole(it.writes_per_s))),
        ("p50 ms", cell(latency, |us| millis(us.p50))),
        ("p99", cell(latency, |us| millis(us.p99))),
        ("p99.9", cell(latency, |us| millis(us.p999))),
        ("max", cell(latency, |us| millis(us.max))),
    ]
}
