//! `penstock cluster`: runs a cluster on loopback until a signal stops it.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use penstock_bench::Cluster;

use crate::key_value::setting;
use crate::launch::launch_in;
use crate::terminal::stop_flag;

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
