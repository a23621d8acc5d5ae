//! `penstock bench sweep`: every combination of some lists of settings.
//!
//! Values stay text here, because a scenario file gives the same ones and the lab reads both.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use penstock_bench::{Scenario, Sweep, Target};

use super::run::{address, running};
use super::setup::{Setup, origin, results_folder};
use crate::key_value::setting;
use crate::terminal::stop_flag;

#[derive(Args)]
#[command(after_help = "\
With no list, it measures each ack level and five flush policies on three replicas, at 5000
records a second and at the top rate, within three minutes.

Examples:
  penstock bench sweep
  penstock bench sweep --rate 20000 --p99 5ms
  sudo penstock bench sweep --power-cut --rate 5000 --flush-messages 1,1000,never
  penstock bench sweep --partitions 1,16,256 --keys 100000 --vary num.shards=1,2")]
pub struct Options {
    /// A file of `key = value, value` lines, with these options' names or brokers' settings as keys
    #[arg(value_name = "SCENARIO")]
    scenario: Option<PathBuf>,
    /// Recommend the safest setting whose p99 is within this, such as 5ms, at the one --rate; to a
    /// running cluster, none that is less safe than it is, unless a list names that
    #[arg(long, value_name = "TIME")]
    p99: Option<String>,
    /// After each run, cut every broker's power under the same load and count what is lost; needs root
    #[arg(long, conflicts_with = "bootstrap")]
    power_cut: bool,
    /// Folder for the JSON, CSV, histograms and page [default: a new one in penstock-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure this running Kafka-compatible broker [default: start Penstock brokers]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    #[arg(conflicts_with_all = ["brokers", "dir", "penstock", "config", "overrides", "broker_cpus"])]
    bootstrap: Option<String>,
    /// A client.properties file with the TLS and SASL settings that the running broker needs
    #[arg(long, value_name = "FILE", requires = "bootstrap")]
    command_config: Option<PathBuf>,
    /// Report the CPU time and memory of this process of the running broker; may be repeated
    #[arg(long, value_name = "PID", requires = "bootstrap")]
    broker_pid: Vec<u32>,
    #[command(flatten)]
    lists: Lists,
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    setup: Setup,
    /// Start at least this many brokers [default: as many as replicas]
    #[arg(long, value_name = "N")]
    brokers: Option<u16>,
}

#[derive(Args)]
#[command(next_help_heading = "Lists to cross")]
struct Lists {
    /// Ack levels: 0, 1 or all [default: all]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    acks: Vec<String>,
    /// Sync after this many records, `never`, or `unset` for the broker's policy [default: unset]
    #[arg(long, value_name = "LIST")]
    flush_messages: Vec<String>,
    /// Sync within this many milliseconds, `never` or `unset` [default: unset]
    #[arg(long, value_name = "LIST")]
    flush_ms: Vec<String>,
    /// Replication factors [default: a running cluster's own, or 1]
    #[arg(long, value_name = "LIST")]
    replicas: Vec<String>,
    /// Numbers of partitions [default: 4]
    #[arg(long, value_name = "LIST")]
    partitions: Vec<String>,
    /// Sizes of a record's value, such as 100 or 4KiB [default: 1KiB]
    #[arg(long, value_name = "LIST")]
    record_size: Vec<String>,
    /// Most records that a producer sends at once [default: 16]
    #[arg(long, value_name = "LIST")]
    batch_records: Vec<String>,
    /// Records a second from all producers together, or `top` [default: top]
    #[arg(long, value_name = "LIST")]
    rate: Vec<String>,
    /// Values of a broker's setting, such as log.journal.enable=true,false; may be repeated
    #[arg(long, value_name = "KEY=LIST", value_parser = setting)]
    vary: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Every run")]
struct Runs {
    /// Runs of each combination [default: 3]
    #[arg(long, value_name = "N")]
    repeats: Option<String>,
    /// Measured time of a run [default: 3s]
    #[arg(long, value_name = "TIME")]
    duration: Option<String>,
    /// Unmeasured time at the start of each run [default: 1s]
    #[arg(long, value_name = "TIME")]
    warmup: Option<String>,
    /// Start no run that would end the sweep later than this
    #[arg(long, value_name = "TIME")]
    time_limit: Option<String>,
    /// Producers, each with a connection to every leader [default: 4]
    #[arg(long, value_name = "N")]
    producers: Option<String>,
    /// Consumers, up to one a partition; with 0, records are read back afterwards [default: 1]
    #[arg(long, value_name = "N")]
    consumers: Option<String>,
    /// Threads for the producers, and as many again for the consumers [default: 1]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// How long a record may wait for its batch to fill [default: 0s]
    #[arg(long, value_name = "TIME")]
    linger: Option<String>,
    /// Give each record one of this many keys at random [default: no keys]
    #[arg(long, value_name = "N")]
    keys: Option<String>,
    /// End a run early once it has written this much [default: 8GiB]
    #[arg(long, value_name = "SIZE")]
    max_disk: Option<String>,
}

/// Options take precedence over the file, and a list that is given twice is joined.
fn scenario(options: &Options) -> Result<Scenario, Box<dyn Error>> {
    let (lists, runs) = (&options.lists, &options.runs);
    let file = options
        .scenario
        .as_deref()
        .map(Scenario::read)
        .transpose()?;
    let mut scenario = file.unwrap_or_default();
    let given: [(&str, &[String]); 19] = [
        ("acks", &lists.acks),
        ("flush-messages", &lists.flush_messages),
        ("flush-ms", &lists.flush_ms),
        ("replicas", &lists.replicas),
        ("partitions", &lists.partitions),
        ("record-size", &lists.record_size),
        ("batch-records", &lists.batch_records),
        ("rate", &lists.rate),
        ("p99", options.p99.as_slice()),
        ("repeats", runs.repeats.as_slice()),
        ("duration", runs.duration.as_slice()),
        ("warmup", runs.warmup.as_slice()),
        ("time-limit", runs.time_limit.as_slice()),
        ("producers", runs.producers.as_slice()),
        ("consumers", runs.consumers.as_slice()),
        ("threads", runs.threads.as_slice()),
        ("linger", runs.linger.as_slice()),
        ("keys", runs.keys.as_slice()),
        ("max-disk", runs.max_disk.as_slice()),
    ];
    for (key, values) in given.into_iter().filter(|(_, values)| !values.is_empty()) {
        scenario.set(key, &values.join(","))?;
    }
    if options.power_cut {
        scenario.set("power-cut", "true")?;
    }
    for (key, _) in &lists.vary {
        let values = lists.vary.iter().filter(|(other, _)| other == key);
        scenario.set(
            key,
            &Vec::from_iter(values.map(|(_, list)| list.as_str())).join(","),
        )?;
    }
    Ok(scenario)
}

pub fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let (scenario, origin) = (scenario(&options)?, origin());
    let mut launch = options.setup.launch()?;
    launch.brokers = options.brokers.unwrap_or(1);
    let target = match options.bootstrap {
        Some(bootstrap) => running(bootstrap, options.command_config, options.broker_pid)?,
        None => Target::Own(launch),
    };
    let out = results_folder(options.out, "sweep");
    let findings = Sweep::new(scenario, target, out.clone(), origin)?.run(&*stop_flag()?)?;
    write!(io::stdout(), "{findings}")?;
    writeln!(io::stderr(), "saved in {}", out.display())?;
    Ok(findings.verify()?)
}
