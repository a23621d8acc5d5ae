//! `penstock bench compare`: the named workloads on Penstock and on Apache Kafka.

use std::env;
use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;
use humantime::Duration;
use penstock_bench::{Compare, Kafka, Launch};

use super::setup::{Setup, origin, results_folder};
use crate::key_value::setting;
use crate::terminal::stop_flag;

#[derive(Args)]
#[command(after_help = after_help())]
pub struct Options {
    /// Workloads to run, or some of their shapes as WORKLOAD/SHAPE [default: all but slow-disk,
    /// failover and steady]
    #[arg(value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload)]
    workloads: Vec<String>,
    /// An Apache Kafka 4 installation, or a folder of its jars [default: $KAFKA_HOME]
    #[arg(long, value_name = "DIR")]
    kafka: Option<PathBuf>,
    /// A setting for Kafka; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    kafka_override: Vec<(String, String)>,
    /// Leave Kafka out
    #[arg(long, conflicts_with_all = ["kafka", "kafka_override"])]
    penstock_only: bool,
    /// Runs of each shape on each broker
    #[arg(long, value_name = "N", default_value_t = defaults().repeats)]
    repeats: u32,
    /// How many times a shape's disturbed runs may be made again
    #[arg(long, value_name = "N", default_value_t = defaults().retries)]
    retries: u32,
    /// Measured time of a run [default: 20s, and 3s for an idle broker]
    #[arg(long, value_name = "TIME")]
    duration: Option<Duration>,
    /// Unmeasured time at the start of each run
    #[arg(long, value_name = "TIME", default_value_t = defaults().warmup.into())]
    warmup: Duration,
    /// The most time that warms each new JVM; each further shape has at least a third of it
    #[arg(long, value_name = "TIME", default_value_t = defaults().jvm_warmup.into())]
    jvm_warmup: Duration,
    /// Offer shares of this many bytes a second, such as 300MB [default: the disk's measured rate]
    #[arg(long, value_name = "SIZE")]
    disk_rate: Option<ByteSize>,
    /// The size at which both brokers roll a segment
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().segment_bytes))]
    segment_bytes: ByteSize,
    /// End a run early once it has written this much
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().max_disk))]
    max_disk: ByteSize,
    /// Folder for results.json, results.md and the charts [default: a new one in penstock-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
}

fn after_help() -> String {
    format!(
        "Workloads and their shapes:
  {}

A shape is chosen by any parts of its name.

Examples:
  penstock bench compare --kafka /opt/kafka
  penstock bench compare tail/4p sustained --kafka /opt/kafka
  penstock bench compare tail/64p-25% --penstock-only --repeats 1 --duration 5s",
        Compare::catalog().join("\n  ")
    )
}

fn workload(choice: &str) -> Result<String, penstock_bench::Error> {
    Compare::check_workload(choice).map(|()| choice.to_owned())
}

fn defaults() -> Compare {
    Compare::new(Launch::new(PathBuf::new(), PathBuf::new()), PathBuf::new())
}

pub fn run(options: Options) -> Result<(), Box<dyn Error>> {
    let home = || env::var_os("KAFKA_HOME").map(PathBuf::from);
    let kafka = match options.kafka.or_else(home) {
        _ if options.penstock_only => None,
        Some(folder) => Some(Kafka::find(&folder)?),
        None => {
            return Err(
                "there is no Kafka to compare with: give --kafka an installation or a \
                        folder of its jars (tools/scripts/kafka.sh fetch downloads one), or give \
                        --penstock-only"
                    .into(),
            );
        }
    };
    let origin = origin();
    let out = results_folder(options.out, "compare");
    let mut compare = Compare::new(options.setup.launch()?, out);
    compare.workloads = options.workloads;
    compare.kafka = kafka;
    compare.kafka_overrides = options.kafka_override;
    compare.repeats = options.repeats;
    compare.retries = options.retries;
    compare.duration = options.duration.map(Into::into);
    compare.disk_rate = options.disk_rate.map(|size| size.0);
    compare.segment_bytes = options.segment_bytes.0;
    compare.warmup = options.warmup.into();
    compare.jvm_warmup = options.jvm_warmup.into();
    compare.max_disk = options.max_disk.0;
    let comparison = compare.run(origin, &*stop_flag()?)?;
    write!(io::stdout(), "{comparison}")?;
    writeln!(io::stderr(), "saved in {}", compare.out.display())?;
    Ok(comparison.verify()?)
}
