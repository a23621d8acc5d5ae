//! `penstock bench disk`: a folder's bandwidth and sync latency.

use std::error::Error;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;
use humantime::Duration;
use penstock_bench::DiskReport;

use super::output::Output;
use super::setup::origin;
use crate::terminal::stop_flag;

/// The options of `penstock bench disk`.
#[derive(Args)]
pub struct Options {
    /// An existing folder on the disk to measure
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Time for each of the four measurements
    #[arg(long, value_name = "TIME", default_value = "3s")]
    duration: Duration,
    /// End a measurement early once its file has this size
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    max_disk: ByteSize,
    #[command(flatten)]
    output: Output,
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    options.output.check()?;
    let (duration, max_disk) = (options.duration.into(), options.max_disk.0);
    let report = DiskReport::measure(&options.dir, duration, max_disk, origin(), &*stop_flag()?)?;
    options.output.publish(Some(&report), report.warnings())
}
