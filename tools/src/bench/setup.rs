//! The options that `compare` and `sweep` share: where brokers run, and where results go.

use std::error::Error;
use std::path::PathBuf;
use std::time::SystemTime;

use clap::Args;
use penstock_bench::{Cpus, Launch, Origin};

use crate::key_value::setting;
use crate::launch::launch_in;

#[derive(Args)]
#[command(next_help_heading = "Started brokers")]
pub struct Setup {
    /// Folder in which the brokers get a temporary one [default: the current folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The penstock executable to measure [default: this one]
    #[arg(long, value_name = "FILE")]
    penstock: Option<PathBuf>,
    /// server.properties for Penstock, but for its node id, listeners, quorum and folders
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting for Penstock; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
    /// Run the brokers only on these CPUs, such as 0-3
    #[arg(long, value_name = "LIST")]
    broker_cpus: Option<Cpus>,
    /// Run the load only on these CPUs
    #[arg(long, value_name = "LIST")]
    load_cpus: Option<Cpus>,
}

impl Setup {
    /// Also moves this thread, which goes on to run the load, to the load's CPUs.
    pub fn launch(self) -> Result<Launch, Box<dyn Error>> {
        let mut launch = launch_in(self.dir)?;
        if let Some(program) = self.penstock {
            let missing = |cause| format!("cannot use --penstock {}: {cause}", program.display());
            launch.program = program.canonicalize().map_err(missing)?;
        }
        launch.config = self.config;
        launch.overrides = self.overrides;
        launch.cpus = self.broker_cpus;
        if let Some(cpus) = self.load_cpus {
            // The brokers would otherwise inherit the load's.
            launch.cpus = Some(launch.cpus.map_or_else(Cpus::allowed, Ok)?);
            cpus.confine_this_thread()?;
        }
        Ok(launch)
    }
}

pub fn origin() -> Origin {
    Origin::here(option_env!("BUILT_FROM_COMMIT"))
}

/// The folder that was given, or else one named after the subcommand and the time.
pub fn results_folder(given: Option<PathBuf>, subcommand: &str) -> PathBuf {
    given.unwrap_or_else(|| {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        PathBuf::from("penstock-results").join(format!("{subcommand}-{}", now.replace(':', "")))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_build_hands_a_broker_no_setting() {
        let script = include_str!("../../build.rs");
        let mut variables = script.split("cargo::rustc-env=").skip(1).peekable();
        assert!(variables.peek().is_some());
        assert!(variables.all(|variable| !variable.starts_with("PENSTOCK_")));
    }
}
