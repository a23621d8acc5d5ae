//! `penstock bench`: the lab's options, its signals and its output, in a file per subcommand.

mod compare;
mod disk;
mod engine;
pub mod output;
mod report;
mod run;
pub mod setup;
mod sweep;

use std::error::Error;

use clap::Subcommand;

/// What the lab can do.
#[derive(Subcommand)]
pub enum Command {
    /// Measure throughput and latency at each ack level, and read every record back
    Run(Box<run::Options>),
    /// Cross lists of ack levels, flush policies and other settings, and say what each can lose
    Sweep(Box<sweep::Options>),
    /// Show saved results, or set two beside each other
    Report(report::Options),
    /// Run the named workloads on Penstock and Apache Kafka in turn, beside their targets
    Compare(Box<compare::Options>),
    /// Measure a folder's bandwidth and sync latency
    Disk(disk::Options),
    /// Measure the log engine alone on each back end, and read every record back
    Engine(Box<engine::Options>),
}

/// Runs a `penstock bench` subcommand.
pub fn run(command: Command) -> Result<(), Box<dyn Error>> {
    match command {
        Command::Run(options) => run::run(*options),
        Command::Sweep(options) => sweep::run(*options),
        Command::Report(options) => report::run(&options),
        Command::Compare(options) => compare::run(*options),
        Command::Disk(options) => disk::run(&options),
        Command::Engine(options) => engine::run(&options),
    }
}
