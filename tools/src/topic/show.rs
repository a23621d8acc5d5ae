//! `penstock topic list` and `describe`.

use penstock_client::{EARLIEST, Isolation, LATEST, Partition, Router, Settings, Topic};
use serde::Serialize;

use crate::error::Result;
use crate::remote::BRIEFLY;
use crate::replicas;
use crate::terminal::{Format, Table, count, list, or_dash, size};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock topic list
  penstock topic list --json | jq -r '.[].name'")]
pub struct List {
    /// Include the cluster's own topics
    #[arg(long)]
    internal: bool,
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    partitions: usize,
    replicas: usize,
    internal: bool,
}

impl List {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let topics = router.topics(&[])?;
        let shown = topics
            .iter()
            .filter(|topic| self.internal || !topic.is_internal);
        let listed = Vec::from_iter(shown.map(|topic| Listed {
            name: &topic.name,
            partitions: topic.partitions.len(),
            replicas: topic.replicas(),
            internal: topic.is_internal,
        }));
        format.show(&listed, |listed| {
            let mut table = Table::new(["topic", "partitions", "replicas"]);
            for topic in listed {
                table.row([&topic.name, &topic.partitions, &topic.replicas]);
            }
            table
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock topic describe orders
  penstock topic describe orders --defaults")]
pub struct Describe {
    /// The topic
    name: String,
    /// Also show the settings that nobody has set; --json always has them
    #[arg(long)]
    defaults: bool,
}

#[derive(Serialize)]
struct Described {
    name: String,
    internal: bool,
    replicas: usize,
    partitions: Vec<Extent>,
    settings: Settings,
}

/// A partition with what its leader says of it, if it has one.
#[derive(Serialize)]
pub(super) struct Extent {
    #[serde(flatten)]
    partition: Partition,
    pub start_offset: Option<i64>,
    pub end_offset: Option<i64>,
    bytes: Option<u64>,
}

pub(super) fn extents(router: &mut Router, topic: &Topic) -> Vec<Extent> {
    let led = topic.partitions.iter().filter(|one| one.leader.is_some());
    let led = Vec::from_iter(led.map(|partition| partition.id.clone()));
    let [mut starts, mut ends] = [EARLIEST, LATEST]
        .map(|time| router.offsets_within(BRIEFLY, &led, time, Isolation::Uncommitted));
    let disks = replicas::disks(router);
    let bytes = |partition: &Partition| {
        let disk = disks.get(&partition.leader?)?.as_ref().ok()?;
        disk.sizes.get(&partition.id).copied()
    };
    Vec::from_iter(topic.partitions.iter().map(|partition| Extent {
        start_offset: starts.remove(&partition.id).and_then(|offset| offset.ok()),
        end_offset: ends.remove(&partition.id).and_then(|offset| offset.ok()),
        bytes: bytes(partition),
        partition: partition.clone(),
    }))
}

impl Describe {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let topic = router.topic(&self.name)?;
        let settings = router
            .topic_settings([&topic.name], &[])?
            .remove(&topic.name);
        let described = Described {
            partitions: extents(router, &topic),
            settings: settings.unwrap_or_default(),
            replicas: topic.replicas(),
            internal: topic.is_internal,
            name: topic.name,
        };
        format.show(&described, |topic| self.for_people(topic))
    }

    fn for_people(&self, topic: &Described) -> String {
        let mut partitions = Table::new([
            "partition",
            "leader",
            "replicas",
            "in-sync",
            "start",
            "end",
            "size",
        ]);
        for extent in &topic.partitions {
            let partition = &extent.partition;
            partitions.row([
                &partition.id.partition,
                &or_dash(partition.leader),
                &list(&partition.replicas),
                &list(&partition.in_sync),
                &or_dash(extent.start_offset),
                &or_dash(extent.end_offset),
                &or_dash(extent.bytes.map(size)),
            ]);
        }
        let mut settings = Table::new(["setting", "value", "set by"]);
        for (key, setting) in &topic.settings.0 {
            if self.defaults || setting.source != "default" || key == "min.insync.replicas" {
                settings.row([key, &or_dash(setting.value.as_ref()), &setting.source]);
            }
        }
        format!(
            "Topic {} has {} of {}.\n\n{partitions}\n\n{settings}",
            topic.name,
            count(topic.partitions.len(), "partition"),
            count(topic.replicas, "replica"),
        )
    }
}
