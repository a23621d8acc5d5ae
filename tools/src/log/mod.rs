//! `penstock log`: reads, checks and mends a broker's files, without a broker.

mod dump;
mod folder;
mod repair;
mod verify;

use crate::error::Result;
use crate::terminal::Format;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock log verify penstock-data
  penstock log dump penstock-data/orders-0 --from 1200 --count 10
  penstock log repair penstock-data/orders-0 --dry-run")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the batches and records of a partition's folder or of one segment
    Dump(dump::Options),
    /// Read every batch, and report any damage
    Verify(verify::Options),
    /// Drop what is damaged, so that a broker can open the partition
    Repair(repair::Options),
}

pub fn run(options: Options) -> Result {
    match options.command {
        Command::Dump(dump) => dump.run(options.format),
        Command::Verify(verify) => verify.run(options.format),
        Command::Repair(repair) => repair.run(options.format),
    }
}
