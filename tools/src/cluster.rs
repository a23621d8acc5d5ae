//! `penstock cluster`: runs a cluster on loopback until a signal stops it.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use penstock_bench::{Cluster, Launch};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

#[derive(clap::Args)]
#[command(after_help = "\
A node that dies is reported and the others carry on, so failover can be tried with kill.

Examples:
  penstock cluster --brokers 3
  penstock cluster --port 9092 --dir my-cluster --override num.partitions=6")]
pub struct Options {
    /// How many brokers; the first three vote, or the first alone if there are fewer
    #[arg(long, value_name = "N", default_value_t = 3)]
    brokers: u16,
    /// The first broker's port; the other brokers, then the voters, take the next [default: free ports]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// Keep the data here for the next start [default: a temporary folder in the current one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// server.properties for every node; its node id, listeners, quorum and folders are not used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting for every node; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
}

pub fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let signalled = stop_flag()?;
    let keep_data = options.dir.is_some();
    let mut launch = launch_in(options.dir)?;
    launch.keep_data = keep_data;
    launch.brokers = options.brokers;
    launch.port = options.port.unwrap_or(0);
    launch.config = options.config;
    launch.overrides = options.overrides;
    let mut cluster = Cluster::start(&launch, &signalled)?;
    announce(&cluster)?;
    tell(if keep_data {
        "Ctrl-C stops the cluster."
    } else {
        "Ctrl-C stops the cluster and deletes its data; --dir would keep it."
    });

    while !signalled.swap(false, Relaxed) {
        let is_running = cluster.is_running();
        for news in cluster.news() {
            tell(&format!("warning: {news}"));
        }
        if !is_running {
            return Err("every node has ended".into());
        }
        thread::sleep(Duration::from_millis(50));
    }
    tell("Stopping; a second signal kills the nodes.");
    Ok(cluster.stop(&signalled)?)
}

fn announce(cluster: &Cluster) -> io::Result<()> {
    let brokers = cluster.brokers();
    let addresses = Vec::from_iter(brokers.iter().map(|(address, _)| address.to_string()));
    for (id, (address, pid)) in (1..).zip(brokers) {
        tell(&format!("node {id} is process {pid}, on {address}"));
    }
    writeln!(io::stdout(), "{}", addresses.join(","))
}

/// A closed standard error is no reason to stop serving.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Starts this executable in `dir`, or else in the current folder: the system's temporary one is
/// often in memory.
pub fn launch_in(dir: Option<PathBuf>) -> Result<Launch, Box<dyn Error>> {
    let dir = std::path::absolute(dir.unwrap_or_else(|| ".".into()))?;
    fs::create_dir_all(&dir).map_err(|e| format!("cannot use --dir {}: {e}", dir.display()))?;
    Ok(Launch::new(std::env::current_exe()?, dir))
}

/// A flag that Ctrl-C, SIGTERM and a closed terminal raise.
pub fn stop_flag() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// Reads `KEY=VALUE`.
pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("expected KEY=VALUE"),
    }
}
