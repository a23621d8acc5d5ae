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
use crate::cluster::{setting, stop_flag};

#[derive(Args)]
#[command(after_help = "\
Examples:
  penstock bench compare --kafka /opt/kafka
  penstock bench compare small bulk --penstock-only --repeats 3")]
pub struct Options {
    /// Workloads to run [default: all]
    #[arg(value_name = "WORKLOAD", value_delimiter = ',', value_parser = Compare::WORKLOADS)]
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
    /// Runs of each workload on each broker
    #[arg(long, value_name = "N", default_value_t = defaults().repeats)]
    repeats: u32,
    /// Measured time of a run
    #[arg(long, value_name = "TIME", default_value_t = defaults().duration.into())]
    duration: Duration,
    /// Unmeasured time at the start of each run
    #[arg(long, value_name = "TIME", default_value_t = defaults().warmup.into())]
    warmup: Duration,
    /// The most load that warms each new JVM; a further workload adds up to a third of it
    #[arg(long, value_name = "TIME", default_value_t = defaults().jvm_warmup.into())]
    jvm_warmup: Duration,
    /// End a run early once it has written this much
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(defaults().max_disk))]
    max_disk: ByteSize,
    /// Folder for results.json, results.md and ratios.svg [default: a new one in penstock-results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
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
    if !options.workloads.is_empty() {
        compare.workloads = options.workloads;
    }
    compare.kafka = kafka;
    compare.kafka_overrides = options.kafka_override;
    compare.repeats = options.repeats;
    compare.duration = options.duration.into();
    compare.warmup = options.warmup.into();
    compare.jvm_warmup = options.jvm_warmup.into();
    compare.max_disk = options.max_disk.0;
    let comparison = compare.run(origin, &*stop_flag()?)?;
    write!(io::stdout(), "{comparison}")?;
    writeln!(io::stderr(), "saved in {}", compare.out.display())?;
    Ok(comparison.verify()?)
}
