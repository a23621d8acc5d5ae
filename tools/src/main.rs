//! The `penstock` command.
//!
//! Each subcommand has a module. Those that work on a running cluster get a `Router` from `remote`.

mod acl;
mod audit;
mod bench;
mod cluster;
mod consume;
mod doctor;
mod faults;
mod group;
mod log;
mod produce;
mod rebalance;
mod recover;
mod serve;
mod status;
mod topic;
mod user;

mod error;
mod key_value;
mod launch;
mod logging;
mod position;
mod record;
mod remote;
mod replicas;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use error::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "\
Examples:
  penstock serve
  penstock topic create orders --partitions 6
  echo hello | penstock produce orders
  penstock consume orders --until-end"
)]
enum Command {
    /// Run a broker
    Serve(serve::Options),
    /// Check that a broker would start here and be durable, and say what to change
    Doctor(doctor::Options),
    /// Run a cluster on 127.0.0.1, and print its bootstrap address
    Cluster(cluster::Options),
    /// List, create, describe, alter and delete topics
    Topic(topic::Options),
    /// Write records from standard input to a topic
    Produce(produce::Options),
    /// Print the records of topics
    Consume(consume::Options),
    /// List consumer groups, show their lag, reset and delete them
    Group(group::Options),
    /// List, set and delete the users that log in by SCRAM
    User(user::Options),
    /// List, add and remove ACLs
    Acl(acl::Options),
    /// Show the brokers, the quorum and the partitions that are in trouble
    Status(status::Options),
    /// Say what each topic's settings can lose, and how to fix that
    Audit(audit::Options),
    /// Spread partitions over the brokers, drain one, or change the number of replicas
    Rebalance(rebalance::Options),
    /// Dump, verify and repair a broker's files, offline
    Log(log::Options),
    /// Rebuild the metadata quorum from one voter, after most voters lost their disks
    Recover(recover::Options),
    /// Measure this or any other Kafka-compatible broker
    #[command(subcommand)]
    Bench(bench::Command),
    /// Show what each setting loses, on this or on Apache Kafka
    #[command(subcommand)]
    Faults(faults::Command),
    /// Print a script that completes this command in a shell
    #[command(after_help = "\
Examples:
  source <(penstock completions bash)
  penstock completions fish > ~/.config/fish/completions/penstock.fish")]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let error = error
                .downcast::<Error>()
                .map_or_else(Error::new, |own| *own);
            if let Some(line) = error.line() {
                terminal::tell(line);
            }
            error.exit_code()
        }
    }
}

fn run(command: Command) -> Result<(), Box<dyn std::error::Error>> {
    match command {
        Command::Serve(options) => serve::run(&options)?,
        Command::Doctor(options) => doctor::run(&options)?,
        Command::Cluster(options) => cluster::run(options)?,
        Command::Topic(options) => topic::run(options)?,
        Command::Produce(options) => produce::run(&options)?,
        Command::Consume(options) => consume::run(&options)?,
        Command::Group(options) => group::run(options)?,
        Command::User(options) => user::run(options)?,
        Command::Acl(options) => acl::run(options)?,
        Command::Status(options) => status::run(&options)?,
        Command::Audit(options) => audit::run(&options)?,
        Command::Rebalance(options) => rebalance::run(&options)?,
        Command::Log(options) => log::run(options)?,
        Command::Recover(options) => recover::run(&options)?,
        Command::Bench(command) => bench::run(command)?,
        Command::Faults(command) => faults::run(command)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "penstock", &mut script);
            terminal::print(String::from_utf8_lossy(&script).trim_end())?;
        }
    }
    Ok(())
}
