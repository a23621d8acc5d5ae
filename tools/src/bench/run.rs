//! `penstock bench run`: one workload at each ack level.

use std::error::Error;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, value_parser};
use humantime::Duration;
use penstock_bench::{Acks, Lab, Target, Workload};

use super::output::Output;
use super::setup::origin;
use crate::key_value::setting;
use crate::launch::launch_in;
use crate::remote::connector;
use crate::terminal::stop_flag;

/// The options of `penstock bench run`.
#[derive(Args)]
pub struct Options {
    /// Ack levels to measure, in turn
    #[arg(
        long,
        value_name = "LEVELS",
        value_delimiter = ',',
        default_value = "0,1,all"
    )]
    #[arg(allow_negative_numbers = true)]
    acks: Vec<Acks>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    load: LoadOptions,
    #[command(flatten)]
    topic: TopicOptions,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Load")]
struct LoadOptions {
    /// Records a second from all producers together [default: find the top rate]
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// Without --rate, measure latency at this share of the top rate; 0 skips that second pass
    #[arg(long, value_name = "PERCENT", conflicts_with = "rate")]
    #[arg(default_value_t = defaults().latency_at)]
    latency_at: u8,
    /// Measured time for each ack level
    #[arg(long, value_name = "TIME", default_value_t = defaults().duration.into())]
    duration: Duration,
    /// Unmeasured time at the start of each pass
    #[arg(long, value_name = "TIME", default_value_t = defaults().warmup.into())]
    warmup: Duration,
    /// Size of a record's value, such as 100 or 4KiB
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().record_size as u64))]
    record_size: ByteSize,
    /// Most records that a producer sends at once
    #[arg(long, value_name = "N", default_value_t = defaults().batch_records)]
    batch_records: u32,
    /// How long a record may wait for its batch to fill
    #[arg(long, value_name = "TIME", default_value_t = defaults().linger.into())]
    linger: Duration,
    /// Most unanswered requests on a connection
    #[arg(long, value_name = "N", default_value_t = defaults().in_flight)]
    in_flight: usize,
    /// Give each record one of this many keys at random; 0 sends no keys
    #[arg(long, value_name = "N", default_value_t = defaults().keys)]
    keys: u64,
    /// Producers, each with a connection to every leader
    #[arg(long, value_name = "N", default_value_t = defaults().producers)]
    producers: u32,
    /// Consumers sharing the partitions; with 0, records are read back after the timed part
    #[arg(long, value_name = "N", default_value_t = defaults().consumers)]
    consumers: u32,
    /// Threads for the producers, and as many again for the consumers
    #[arg(long, value_name = "N", default_value_t = defaults().threads)]
    threads: u32,
    /// End a pass early once it has written this much
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().max_disk))]
    max_disk: ByteSize,
    /// Give up on a broker that makes no progress for this long
    #[arg(long, value_name = "TIME", default_value_t = defaults().timeout.into())]
    timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Topic")]
struct TopicOptions {
    /// Number of partitions
    #[arg(long, value_name = "N", default_value_t = defaults().partitions)]
    partitions: u32,
    /// Replication factor [default: a running cluster's own, or the smaller of 3 and --brokers]
    #[arg(long, value_name = "N")]
    replicas: Option<u16>,
    /// Sync after this many records; `never` is Kafka's default [default: the broker's policy]
    #[arg(long, value_name = "N", value_parser = flush_messages)]
    flush_messages: Option<i64>,
    /// Sync within this many milliseconds [default: the broker's policy]
    #[arg(long, value_name = "MS", value_parser = value_parser!(i64).range(0..))]
    flush_ms: Option<i64>,
    /// Any other topic setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    topic_config: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Broker")]
struct BrokerOptions {
    /// Measure this running Kafka-compatible broker [default: start a Penstock broker]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    #[arg(conflicts_with_all = ["brokers", "dir", "config", "overrides"])]
    bootstrap: Option<String>,
    /// A client.properties file with the TLS and SASL settings that the running broker needs
    #[arg(long, value_name = "FILE", requires = "bootstrap")]
    command_config: Option<PathBuf>,
    /// Report the CPU time and memory of this process of the running broker; may be repeated
    #[arg(long, value_name = "PID", requires = "bootstrap")]
    broker_pid: Vec<u32>,
    /// Start a cluster of this many brokers, and add up their cost
    #[arg(long, value_name = "N", default_value_t = 1)]
    brokers: u16,
    /// Folder in which the started brokers get a temporary one [default: the current folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// server.properties for the started brokers, but for its node id, listeners, quorum and folders
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A setting for the started brokers; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
}

fn defaults() -> Workload {
    Workload::default()
}

pub fn flush_messages(text: &str) -> Result<i64, &'static str> {
    match text.parse() {
        Ok(records @ 1..) => Ok(records),
        _ if text == "never" => Ok(i64::MAX),
        _ => Err("expected a number from 1 up, or `never`"),
    }
}

pub fn address(text: &str) -> Result<String, &'static str> {
    let is_host = |host: &str| !host.is_empty() && !host.contains([',', '/']);
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        _ => Err("expected one HOST:PORT, such as 127.0.0.1:9092"),
    }
}

fn workload(load: LoadOptions, topic: TopicOptions) -> Workload {
    let mut workload = defaults();
    workload.rate = load.rate;
    workload.latency_at = load.latency_at;
    workload.duration = load.duration.into();
    workload.warmup = load.warmup.into();
    workload.record_size = load.record_size.0.try_into().unwrap_or(usize::MAX);
    workload.batch_records = load.batch_records;
    workload.linger = load.linger.into();
    workload.in_flight = load.in_flight;
    workload.keys = load.keys;
    workload.producers = load.producers;
    workload.consumers = load.consumers;
    workload.threads = load.threads;
    workload.max_disk = load.max_disk.0;
    workload.timeout = load.timeout.into();
    workload.partitions = topic.partitions;
    workload.replicas = topic.replicas.unwrap_or(1);
    workload.topic_config = topic.topic_config;
    let flush = [
        ("flush.messages", topic.flush_messages),
        ("flush.ms", topic.flush_ms),
    ];
    let given = |(key, value): (&str, Option<i64>)| Some((key.to_owned(), value?.to_string()));
    (workload.topic_config).extend(flush.into_iter().filter_map(given));
    workload
}

pub fn running(
    bootstrap: String,
    config: Option<PathBuf>,
    mut pids: Vec<u32>,
) -> Result<Target, Box<dyn Error>> {
    let connector = connector(config.as_deref())?;
    pids.sort_unstable();
    pids.dedup();
    Ok(Target::Running {
        bootstrap,
        connector,
        pids,
    })
}

fn target(broker: BrokerOptions) -> Result<Target, Box<dyn Error>> {
    if let Some(bootstrap) = broker.bootstrap {
        return running(bootstrap, broker.command_config, broker.broker_pid);
    }
    let mut launch = launch_in(broker.dir)?;
    launch.brokers = broker.brokers;
    launch.config = broker.config;
    launch.overrides = broker.overrides;
    Ok(Target::Own(launch))
}

pub fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let has_replicas = options.topic.replicas.is_some();
    let mut workload = workload(options.load, options.topic);
    workload.validate()?;
    let target = target(options.broker)?;
    options.output.check()?;
    if !has_replicas {
        workload.replicas = target.default_replicas()?;
    }
    let mut lab = Lab::new(target, workload, origin())?;
    let stop = stop_flag()?;
    let measured = (options.acks.iter()).try_for_each(|&acks| lab.measure(acks, &stop));
    // The levels that finished are worth having even if a later one did not.
    let report = lab.report();
    let results = (!report.is_empty()).then_some(report);
    let published = options.output.publish(results, report.warnings());
    measured?;
    report.verify()?;
    published
}
