//! Every metric's name, meaning and labels. `docs/monitoring.md` lists them, and they don't change.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::env::Node;
use crate::runtime::Backend;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use penstock_engine::{Histogram, Syncs};
use penstock_metadata::{BrokerState, Image, NodeId, Partition};
use penstock_node::context::RequestKind;
use penstock_node::mailbox::ShardId;
use penstock_node::partition::FollowerLag;
use penstock_protocol::ProduceStages;
use penstock_quorum::{QuorumStatus, RaftStatus};

use super::disk_space::DiskSpace;
use super::health::Condition;
use super::lag::{GroupLag, Lags};
use super::monitored::MonitoredNode;
use super::page::{BYTES, Family, Page, SECONDS};
use super::sample::Sample;

pub(super) fn node(page: &mut Page, condition: Condition, started: SystemTime) {
    let started = started.duration_since(UNIX_EPOCH).unwrap_or_default();
    page.gauge("build_info", "Always 1, with the release as a label.")
        .set(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.gauge("start_time_seconds", "When the node started, since 1970.")
        .set(&[], started.as_secs_f64());
    page.gauge("healthy", "1 if /healthz passes.")
        .set(&[], condition.is_healthy().into());
    page.gauge("ready", "1 if /readyz passes.")
        .set(&[], condition.is_ready().into());
}

pub(super) fn io_backend(page: &mut Page, backend: Backend) {
    let help = "Always 1, with the shards' I/O back end as a label.";
    page.gauge("io_backend_info", help)
        .set(&[("backend", &backend.to_string())], 1.0);
}

pub(super) fn disks(page: &mut Page, monitored: &MonitoredNode, spaces: &[Option<DiskSpace>]) {
    let present = monitored
        .folders
        .iter()
        .zip(spaces.iter().map(Option::as_ref));
    let missing = monitored
        .missing_folders
        .iter()
        .map(|folder| (folder, None));
    let all = present.chain(missing);
    let all = Vec::from_iter(all.map(|(folder, space)| (folder.to_string_lossy(), space)));
    let mut each = |name, help, value: fn(Option<&DiskSpace>) -> Option<u64>| {
        let family = page.gauge(name, help);
        for (folder, space) in &all {
            if let Some(value) = value(*space) {
                family.set(&[("folder", folder)], value as f64);
            }
        }
    };
    let help = "1 if the data folder is there and its file system answers.";
    each("disk_present", help, |space| Some(space.is_some().into()));
    let help = "The size of the data folder's file system.";
    each("disk_size_bytes", help, |space| Some(space?.size_bytes));
    let help = "The room that is left on it, the reserve included.";
    each("disk_free_bytes", help, |space| Some(space?.free_bytes));
    let help = "With no more room than this in a folder, produce is refused.";
    page.gauge("disk_reserved_bytes", help)
        .set(&[], monitored.reserved_bytes as f64);
}

pub(super) fn quorum(page: &mut Page, quorum_status: &QuorumStatus) {
    let help = "1 if this node is in touch with a leader of the quorum.";
    page.gauge("quorum_has_leader", help)
        .set(&[], quorum_status.has_leader.into());
    page.gauge("quorum_is_leader", "1 if this node leads the quorum.")
        .set(&[], quorum_status.leads.into());
    if let Some(RaftStatus { term, voters }) = quorum_status.raft {
        page.gauge(
            "quorum_term",
            "The quorum's term, which each election raises.",
        )
        .set(&[], term as f64);
        page.gauge("quorum_voters", "The number of voters.")
            .set(&[], voters as f64);
    }
    if let Some(silent) = quorum_status.silent_voters {
        let help = "The voters that the leader hasn't lately heard from.";
        page.gauge("quorum_silent_voters", help)
            .set(&[], silent as f64);
    }

    let image = &quorum_status.image;
    page.gauge(
        "metadata_version",
        "The last entry of the quorum's log that is applied here.",
    )
    .set(&[], image.version as f64);
    page.gauge("feature_level", "The cluster's feature level.")
        .set(&[], image.level.0.into());
    let help = "The lowest and the highest feature level that this node offers.";
    let family = page.gauge("feature_level_offered", help);
    family.set(&[("bound", "min")], quorum_status.levels.min.0.into());
    family.set(&[("bound", "max")], quorum_status.levels.max.0.into());
    let family = page.gauge("brokers", "The cluster's registered brokers.");
    for (state, broker_state) in [
        ("active", BrokerState::Active),
        ("stopping", BrokerState::Stopping),
        ("fenced", BrokerState::Fenced),
    ] {
        let brokers = image.brokers.values().filter(|it| it.state == broker_state);
        family.set(&[("state", state)], brokers.count() as f64);
    }
    let offline = partitions(image).filter(|partition| partition.leader.is_none());
    page.gauge(
        "offline_partitions",
        "The cluster's partitions that have no leader.",
    )
    .set(&[], offline.count() as f64);
}

pub(super) fn leaderships(page: &mut Page, me: NodeId, image: &Image) {
    let led = Vec::from_iter(partitions(image).filter(|it| it.leader == Some(me)));
    let mut count = |name, help, counts: fn(&Partition) -> bool| {
        let count = led.iter().filter(|partition| counts(partition)).count();
        page.gauge(name, help).set(&[], count as f64);
    };
    let help = "The partitions that this broker leads.";
    count("led_partitions", help, |_| true);
    let help = "Led partitions with a replica out of sync, unless a reassignment is adding it.";
    count("under_replicated_partitions", help, |partition| {
        let is_new =
            |node| (partition.reassignment.iter()).any(|it| it.adding().any(|it| it == node));
        (partition.replicas.iter()).any(|node| !partition.isr.contains(node) && !is_new(node))
    });
    let help = "Led partitions with too few replicas in sync to commit anything.";
    count("under_min_isr_partitions", help, |partition| {
        partition.isr.len() < partition.min_isr
    });
}

fn partitions(image: &Image) -> impl Iterator<Item = &Partition> {
    image.topics().flat_map(|topic| &topic.partitions)
}

/// `samples` has an entry for each shard, which is `None` until that shard has answered once.
pub(super) fn shards(page: &mut Page, node: &Node, samples: &[Option<&Sample>]) {
    let family = page.gauge("shard_stuck", "1 if the shard hasn't run for five seconds.");
    for shard in 0..samples.len() {
        family.set(
            &[("shard", &shard.to_string())],
            node.is_stuck(ShardId(shard)).into(),
        );
    }
    let each = |family: &mut Family, value: fn(&Sample) -> f64| {
        for (shard, sample) in samples.iter().enumerate() {
            if let Some(sample) = sample {
                family.set(&[("shard", &shard.to_string())], value(sample));
            }
        }
    };
    let family = page.counter(
        "shard_cpu_seconds_total",
        "The CPU time of the shard's thread.",
    );
    each(family, |it| it.cpu.as_secs_f64());
    let family = page.gauge(
        "shard_connections",
        "The connections from clients and peers.",
    );
    each(family, |it| it.connections as f64);
    let family = page.gauge(
        "shard_queued_bytes",
        "The requests that are read and not answered.",
    );
    each(family, |it| it.queued_bytes as f64);
    let family = page.gauge("shard_replicas", "The replicas that the shard owns.");
    each(family, |Sample { replicas, .. }| {
        (replicas.online + replicas.opening + replicas.offline) as f64
    });
}

pub(super) fn requests(page: &mut Page, samples: &[&Sample]) {
    // These series exist from the start, so that a rate misses none of their first requests.
    let usual = [-1, 0, 1]
        .map(RequestKind::produce)
        .into_iter()
        .chain([RequestKind::of(ApiKey::Fetch)]);
    let mut durations = BTreeMap::from_iter(usual.map(|kind| (kind, Histogram::default())));
    let mut refusals = BTreeMap::<i16, u64>::new();
    for Sample { request_stats, .. } in samples {
        for (kind, more) in request_stats.durations() {
            durations.entry(kind).or_default().merge(more);
        }
        for (code, count) in &request_stats.refusals {
            *refusals.entry(*code).or_default() += count;
        }
    }
    let help = "The time from reading a request to having its reply ready.";
    let family = page.histogram("request_duration_seconds", help);
    for (kind, durations) in &durations {
        let api = format!("{:?}", kind.api());
        let mut labels = vec![("request", api.as_str())];
        labels.extend(kind.acks().map(|acks| ("acks", acks)));
        family.set_distribution(&labels, durations, &SECONDS);
    }
    produce_stages(page, samples);
    let family = page.counter(
        "produce_errors_total",
        "Batches that were answered with an error.",
    );
    for (code, count) in refusals {
        if let Some(error) = ResponseError::try_from_code(code) {
            family.set(&[("error", &format!("{error:?}"))], count as f64);
        }
    }
    page.counter("produce_bytes_total", "The size of produce requests.")
        .set(&[], sum(samples, |it| it.request_stats.produce_bytes));
    page.counter("fetch_bytes_total", "The size of the replies to fetches.")
        .set(&[], sum(samples, |it| it.request_stats.fetch_bytes));
}

fn produce_stages(page: &mut Page, samples: &[&Sample]) {
    let help = "The part of a produce's time that went to one stage.";
    let family = page.histogram("produce_stage_duration_seconds", help);
    for kind in [-1, 0, 1].map(RequestKind::produce) {
        let acks = kind.acks().expect("these kinds are ack levels");
        for (at, stage) in ProduceStages::NAMES.into_iter().enumerate() {
            let mut durations = Histogram::default();
            for sample in samples {
                durations.merge(&sample.request_stats.stages(kind)[at]);
            }
            family.set_distribution(&[("acks", acks), ("stage", stage)], &durations, &SECONDS);
        }
    }
}

pub(super) fn syncs(page: &mut Page, samples: &[&Sample]) {
    let total = |of: fn(&Sample) -> &[Syncs]| {
        let mut total = Syncs::default();
        for more in samples.iter().flat_map(|sample| of(sample)) {
            total.micros.merge(&more.micros);
            total.bytes.merge(&more.bytes);
        }
        total
    };
    let kinds = [
        ("journal", total(|it| &it.journal_syncs)),
        ("segment", total(|it| &it.segment_syncs)),
    ];
    page.counter("syncs_total", "Journal writes, and syncs of segment files.")
        .set(&[], sum(samples, |it| it.syncs));
    let family = page.histogram("sync_duration_seconds", "The time that a sync took.");
    for (kind, syncs) in &kinds {
        family.set_distribution(&[("kind", kind)], &syncs.micros, &SECONDS);
    }
    let family = page.histogram("sync_size_bytes", "How much a sync covered.");
    for (kind, syncs) in &kinds {
        family.set_distribution(&[("kind", kind)], &syncs.bytes, &BYTES);
    }
    page.gauge(
        "unsynced_bytes",
        "What is written to logs and not yet durable.",
    )
    .set(&[], sum(samples, |it| it.replicas.unsynced_bytes));
}

pub(super) fn replicas(page: &mut Page, samples: &[&Sample]) {
    let family = page.gauge(
        "replicas",
        "This broker's replicas, by the state of their logs.",
    );
    family.set(
        &[("state", "online")],
        sum(samples, |it| it.replicas.online),
    );
    family.set(
        &[("state", "opening")],
        sum(samples, |it| it.replicas.opening),
    );
    family.set(
        &[("state", "offline")],
        sum(samples, |it| it.replicas.offline),
    );
    let help = "Replicas with damaged batches that haven't been mended. They serve the rest.";
    page.gauge("damaged_replicas", help)
        .set(&[], sum(samples, |it| it.replicas.damaged));
    let help = "Offsets of those batches. A fetch there gets CORRUPT_MESSAGE.";
    page.gauge("damaged_offsets", help)
        .set(&[], sum(samples, |it| it.replicas.damaged_offsets));
    let help = "Offsets that consumers pass over, as a move has given their damaged batches up.";
    page.gauge("lost_offsets", help)
        .set(&[], sum(samples, |it| it.replicas.lost_offsets));
    page.counter(
        "isr_shrinks_total",
        "Replicas that left the ISR of a led partition.",
    )
    .set(&[], sum(samples, |it| it.replicas.changes.isr_shrinks));
    page.counter(
        "isr_expands_total",
        "Replicas that joined the ISR of a led partition.",
    )
    .set(&[], sum(samples, |it| it.replicas.changes.isr_expands));
    let help = "Leaderships taken without proof of having every committed record.";
    page.counter("unclean_elections_total", help).set(
        &[],
        sum(samples, |it| it.replicas.changes.unclean_elections),
    );

    let mut followers = BTreeMap::<NodeId, FollowerLag>::new();
    for (node, behind) in samples.iter().flat_map(|it| &it.replicas.followers) {
        (followers.entry(*node).or_default()).add(behind.records, behind.time);
    }
    let help = "The records of led partitions that a follower isn't known to hold.";
    let family = page.gauge("replica_lag_records", help);
    for (node, behind) in &followers {
        family.set(&[("follower", &node.to_string())], behind.records as f64);
    }
    let help = "The longest that a follower has been behind on a led partition.";
    let family = page.gauge("replica_lag_seconds", help);
    for (node, behind) in &followers {
        family.set(
            &[("follower", &node.to_string())],
            behind.time.as_secs_f64(),
        );
    }
}

pub(super) fn consumers(page: &mut Page, lags: &Lags) {
    let help = "High watermarks less a group's committed offsets, summed over a topic.";
    let family = page.gauge("consumer_lag_records", help);
    for GroupLag {
        group,
        topic,
        records,
    } in &lags.shown
    {
        family.set(&[("group", group), ("topic", topic)], *records as f64);
    }
    let help = "The pairs of group and topic that lag least, and are beyond the limit on series.";
    page.gauge("consumer_lag_omitted_series", help)
        .set(&[], lags.omitted as f64);
    let help = "Committed offsets that count in no lag, as their partition's leader didn't answer.";
    page.gauge("consumer_lag_unknown_offsets", help)
        .set(&[], lags.unknown as f64);
}

fn sum(samples: &[&Sample], value: fn(&Sample) -> u64) -> f64 {
    samples.iter().map(|sample| value(sample)).sum::<u64>() as f64
}
