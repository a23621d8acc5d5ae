//! `penstock topic`: its options, and which part does what.

mod change;
mod give_up;
mod show;

use crate::error::Result;
use crate::remote;
use crate::terminal::Format;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock topic create orders --partitions 6
  penstock topic describe orders
  penstock topic list --bootstrap one.example.com:9092 --json")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the topics
    List(show::List),
    /// Create a topic
    Create(change::Create),
    /// Show a topic's partitions, offsets and settings
    Describe(show::Describe),
    /// Change a topic's settings, or add partitions
    Alter(change::Alter),
    /// Delete topics with all their records
    Delete(change::Delete),
    /// Bring offline partitions back, without the records that no running broker has
    GiveUp(give_up::GiveUp),
}

pub fn run(options: Options) -> Result {
    let (remote, format) = (&mut options.remote.connect()?, options.format);
    match options.command {
        Command::List(list) => list.run(remote, format),
        Command::Create(create) => create.run(remote, format),
        Command::Describe(describe) => describe.run(remote, format),
        Command::Alter(alter) => alter.run(remote, format),
        Command::Delete(delete) => delete.run(remote, format),
        Command::GiveUp(give_up) => give_up.run(remote, format),
    }
}
