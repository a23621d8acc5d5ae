//! The `penstock` command.

mod bench;
mod cluster;
mod recover;
mod serve;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run a broker
    Serve(serve::Options),
    /// Rebuild the metadata quorum from one voter, after most voters lost their disks
    Recover(recover::Options),
    /// Run a cluster on 127.0.0.1, and print its bootstrap address
    Cluster(cluster::Options),
    /// Measure this or any other Kafka-compatible broker
    #[command(subcommand)]
    Bench(bench::Command),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => serve::run(&options),
        Command::Recover(options) => recover::run(&options),
        Command::Cluster(options) => cluster::run(options),
        Command::Bench(command) => bench::run(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
