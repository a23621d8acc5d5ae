//! `penstock bench engine`: the log engine alone, on each back end.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use humantime::Duration;
use penstock_bench::{BackEnd, EngineLoad, EngineReport};

use super::output::Output;
use super::run::flush_messages;
use super::setup::origin;
use crate::terminal::stop_flag;

/// The options of `penstock bench engine`.
#[derive(Args)]
pub struct Options {
    /// Any of compio, compio-epoll, tokio-uring and glommio [default: all that are built in]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    back_ends: Vec<BackEnd>,
    /// Run each back end with the journal, without it, or both
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "on,off"
    )]
    journal: Vec<Journal>,
    /// An existing folder, in which each run gets a temporary one
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    load: LoadOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Journal {
    On,
    Off,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
struct LoadOptions {
    /// Number of logs
    #[arg(long, value_name = "N", default_value_t = defaults().partitions)]
    partitions: u32,
    /// Size of a record's value, such as 100 or 4KiB
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().record_size as u64))]
    record_size: ByteSize,
    /// Records in each batch
    #[arg(long, value_name = "N", default_value_t = defaults().batch_records)]
    batch_records: u32,
    /// Batches of each log that are appended and not yet held
    #[arg(long, value_name = "N", default_value_t = defaults().in_flight)]
    in_flight: u32,
    /// Sync after this many records; `never` is Kafka's default [default: sync everything]
    #[arg(long, value_name = "N", value_parser = flush_messages)]
    flush_messages: Option<i64>,
    /// Sync within this many milliseconds
    #[arg(long, value_name = "MS")]
    flush_ms: Option<u64>,
    /// Time for each run
    #[arg(long, value_name = "TIME", default_value_t = defaults().duration.into())]
    duration: Duration,
    /// End a run early once it has appended this much
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().max_disk))]
    max_disk: ByteSize,
}

fn defaults() -> EngineLoad {
    EngineLoad::default()
}

fn load(options: &LoadOptions) -> EngineLoad {
    let mut load = defaults();
    load.partitions = options.partitions;
    load.record_size = options.record_size.0.try_into().unwrap_or(usize::MAX);
    load.batch_records = options.batch_records;
    load.in_flight = options.in_flight;
    load.flush_messages = options.flush_messages.map(i64::unsigned_abs);
    load.flush_ms = options.flush_ms;
    load.duration = options.duration.into();
    load.max_disk = options.max_disk.0;
    load
}

pub fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let mut report = EngineReport::new(&options.dir, load(&options.load), origin())?;
    let back_ends = report.choose(&options.back_ends)?;
    options.output.check()?;
    let stop = stop_flag()?;
    let measured = back_ends.into_iter().try_for_each(|back_end| {
        let _ = writeln!(io::stderr(), "measuring {back_end}");
        let measure = |&journal| report.measure(back_end, journal == Journal::On, &stop);
        options.journal.iter().try_for_each(measure)
    });
    // The runs that finished are worth having even if a later one did not.
    let results = (!report.is_empty()).then_some(&report);
    let published = options.output.publish(results, report.warnings());
    measured?;
    published
}
