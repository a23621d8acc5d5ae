//! `penstock faults`: what each setting loses, shown on real processes.

use std::error::Error;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use penstock_bench::{Faults, Kafka, SCENARIOS};

use crate::bench::output::Output;
use crate::bench::setup::results_folder;
use crate::key_value::setting;
use crate::launch::launch_in;
use crate::terminal::{Table, print, stop_flag};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the scenarios
    #[command(after_help = "\
Examples:
  penstock faults list")]
    List,
    /// Run a scenario on a cluster of its own, and count what it lost
    #[command(after_help = "\
Examples:
  penstock faults run acks-1
  penstock faults run acks-1 --safe
  sudo penstock faults run power-cut --kafka /opt/kafka --json power-cut.json")]
    Run {
        /// The scenario
        #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name)))]
        name: String,
        /// Use the setting that prevents the harm, and fail if there is any
        #[arg(long)]
        safe: bool,
        #[command(flatten)]
        brokers: Brokers,
        #[command(flatten)]
        output: Output,
    },
    /// Mix faults at random under producers, a group and transactions, and fail on any harm
    #[command(after_help = "\
Examples:
  sudo penstock faults soak --seed 7 --duration 10m")]
    Soak {
        /// Chooses the faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
        /// How long to go on starting faults
        #[arg(long, value_name = "TIME", default_value = "1m")]
        duration: humantime::Duration,
        /// Only these faults, each at least once, by the names that the steps show [default: all]
        #[arg(long = "fault", value_name = "LIST", value_delimiter = ',')]
        faults: Vec<String>,
        /// Where a failure's history and logs are kept [default: a new folder in penstock-results]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        brokers: Brokers,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(clap::Args)]
pub struct Brokers {
    /// Run this installation of Apache Kafka 4, or folder of its jars, in place of Penstock
    #[arg(long, value_name = "DIR", conflicts_with = "config")]
    kafka: Option<PathBuf>,
    /// Folder in which the nodes get a temporary one [default: the current folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// server.properties for Penstock, but for its node id, listeners, quorum and folders
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting for every node; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
}

impl Brokers {
    fn lab(self, output: &Output) -> Result<Faults, Box<dyn Error>> {
        output.check()?;
        let mut launch = launch_in(self.dir)?;
        (launch.config, launch.overrides) = (self.config, self.overrides);
        Ok(Faults::new(
            launch,
            self.kafka.as_deref().map(Kafka::find).transpose()?,
        )?)
    }
}

pub fn run(command: Command) -> Result<(), Box<dyn Error>> {
    let (report, output) = match command {
        Command::List => {
            let mut table = Table::new(["name", "what happens", "what prevents the harm"]);
            (SCENARIOS.iter())
                .for_each(|scenario| table.row([&scenario.name, &scenario.fault, &scenario.safe]));
            return Ok(print(table)?);
        }
        Command::Run {
            name,
            safe,
            brokers,
            output,
        } => (
            brokers.lab(&output)?.run(&name, safe, &*stop_flag()?)?,
            output,
        ),
        Command::Soak {
            seed,
            duration,
            faults,
            out,
            brokers,
            output,
        } => {
            let (lab, out) = (
                brokers.lab(&output)?.only(faults),
                results_folder(out, "soak"),
            );
            (
                lab.soak(seed, duration.into(), &out, &*stop_flag()?)?,
                output,
            )
        }
    };
    output.publish(Some(&report), &[])?;
    Ok(report.verify()?)
}
