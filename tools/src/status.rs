//! `penstock status`: the brokers, the quorum, and the partitions that are in trouble.
//!
//! It is for when things are broken, so whatever doesn't answer is reported and the rest is shown.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::{DescribeClusterRequest, DescribeQuorumRequest};
use penstock_client::{ErrorKind, Partition, RequestError, Route, Router, address, check, text};
use serde::Serialize;

use crate::error::{Error, Kind, Result};
use crate::remote::{self, BRIEFLY};
use crate::replicas::{self, Moving};
use crate::terminal::{Format, Table, count, list, or_dash, size};

/// A voter that the leader hasn't heard from for this long counts as silent.
const SILENCE_MS: i64 = 5_000;

#[derive(clap::Args)]
#[command(after_help = "\
The exit status is 3 if a broker or voter is down, a disk is full, failed or hung, a
replica is damaged, or a partition is offline or under-replicated.

Examples:
  penstock status
  penstock status --bootstrap one.example.com:9092 --json | jq .problems")]
pub struct Options {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

#[derive(Serialize)]
struct Status {
    cluster_id: Option<String>,
    topics: usize,
    partitions: usize,
    moving_partitions: usize,
    brokers: Vec<Broker>,
    quorum: Option<Quorum>,
    troubled_partitions: Vec<Troubled>,
    problems: Vec<String>,
}

#[derive(Default, Serialize)]
struct Broker {
    id: i32,
    address: Option<String>,
    rack: Option<String>,
    /// `up`, `impaired` by a disk, `down` by the cluster's word, or `unreachable` from here.
    state: &'static str,
    leaders: usize,
    replicas: usize,
    bytes: Option<u64>,
    free_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Quorum {
    leader: i32,
    epoch: i32,
    voters: Vec<Voter>,
}

#[derive(Serialize)]
struct Voter {
    id: i32,
    /// `leader`, `follower` or `silent`.
    state: &'static str,
    /// Committed entries that it lacks.
    lag: Option<i64>,
}

#[derive(Serialize)]
struct Troubled {
    #[serde(flatten)]
    partition: Partition,
    state: Trouble,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Trouble {
    Offline,
    BelowMinimum,
    UnderReplicated,
}

impl Trouble {
    fn of(partition: &Partition, moving: Option<&Moving>, minimum: Option<i64>) -> Option<Trouble> {
        // A replica that a move adds isn't expected to be in sync yet.
        let expected = moving.map_or_else(|| partition.replicas.clone(), Moving::source);
        let minimum = (minimum.unwrap_or(1) as usize).min(expected.len());
        if partition.leader.is_none() {
            Some(Trouble::Offline)
        } else if partition.in_sync.len() < minimum {
            Some(Trouble::BelowMinimum)
        } else {
            (partition.in_sync.len() < expected.len()).then_some(Trouble::UnderReplicated)
        }
    }

    fn words(self) -> &'static str {
        match self {
            Trouble::Offline => "offline",
            Trouble::BelowMinimum => "below min.insync.replicas",
            Trouble::UnderReplicated => "under-replicated",
        }
    }
}

pub fn run(options: &Options) -> Result {
    let status = gather(&mut options.remote.connect()?)?;
    options.format.show(&status, for_people)?;
    match status.problems.is_empty() {
        true => Ok(()),
        false => Err(Error::of(Kind::Found, status.problems.join("; "))),
    }
}

fn gather(router: &mut Router) -> Result<Status> {
    let mut problems = Vec::new();
    let topics = router.topics(&[])?;
    let partitions = Vec::from_iter(topics.iter().flat_map(|topic| &topic.partitions));
    let brokers = brokers(router, &partitions, &mut problems);

    let is_short = |one: &&&Partition| one.in_sync.len() < one.replicas.len();
    let short = BTreeSet::from_iter(partitions.iter().filter(is_short).map(|one| &one.id.topic));
    let settings = router
        .topic_settings(short, &["min.insync.replicas"])
        .unwrap_or_default();

    let mut moving = BTreeMap::new();
    let quorum = match router.retry_for(BRIEFLY, quorum) {
        Ok(quorum) => {
            moving = router
                .retry_for(BRIEFLY, replicas::moving)
                .unwrap_or_default();
            let silent = quorum.voters.iter().filter(|voter| voter.state == "silent");
            problems.extend(silent.map(|voter| format!("voter {} is silent", voter.id)));
            Some(quorum)
        }
        Err(cause) if cause.kind() == ErrorKind::Unsupported => None,
        Err(cause) => {
            problems.push(format!("the quorum doesn't answer: {cause}"));
            None
        }
    };

    let mut troubled = Vec::from_iter(partitions.iter().filter_map(|&partition| {
        let settings = settings.get(&partition.id.topic);
        let minimum = settings.and_then(|settings| settings.number("min.insync.replicas"));
        let state = Trouble::of(partition, moving.get(&partition.id), minimum)?;
        let partition = partition.clone();
        Some(Troubled { partition, state })
    }));
    troubled.sort_by_key(|one| one.state);
    problems.extend((troubled.chunk_by(|a, b| a.state == b.state)).map(|alike| {
        format!(
            "{} {}",
            count(alike.len(), "partition"),
            alike[0].state.words()
        )
    }));
    Ok(Status {
        cluster_id: router.cluster_id().map(str::to_owned),
        topics: topics.len(),
        partitions: partitions.len(),
        moving_partitions: moving.len(),
        brokers,
        quorum,
        troubled_partitions: troubled,
        problems,
    })
}

/// Those that are live, those that are registered, and those that a partition names.
fn brokers(
    router: &mut Router,
    partitions: &[&Partition],
    problems: &mut Vec<String>,
) -> Vec<Broker> {
    let mut all = BTreeMap::<i32, Broker>::new();
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
    let registered = router.send(Route::Any, &request).unwrap_or_default();
    for found in registered.brokers {
        let broker = all.entry(found.broker_id.0).or_default();
        broker.address = Some(address(&found.host, found.port));
        broker.rack = found.rack.map(|rack| rack.to_string());
    }
    for (&id, live) in router.brokers() {
        let broker = all.entry(id).or_default();
        (broker.address, broker.rack) = (Some(live.address.clone()), live.rack.clone());
    }
    for partition in partitions {
        for &id in &partition.replicas {
            let broker = all.entry(id).or_default();
            broker.replicas += 1;
            broker.leaders += usize::from(partition.leader == Some(id));
        }
    }
    let mut disks = replicas::disks(router);
    for (&id, broker) in &mut all {
        (broker.id, broker.state) = (id, "up");
        match disks.remove(&id) {
            None => {
                broker.state = "down";
                problems.push(format!("broker {id} is down"));
            }
            Some(Err(cause)) if cause.kind() == ErrorKind::Unreachable => {
                broker.state = "unreachable";
                problems.push(format!("broker {id} is unreachable: {cause}"));
            }
            Some(Err(_)) => {}
            Some(Ok(disk)) => {
                (broker.bytes, broker.free_bytes) =
                    (Some(disk.sizes.values().sum()), disk.free_bytes);
                for (folder, fault) in disk.faults {
                    broker.state = "impaired";
                    problems.push(format!("{folder} {fault} on broker {id}"));
                }
                for (partition, offsets) in disk.unreadable.iter().filter(|it| it.1.damaged > 0) {
                    let offsets = count(offsets.damaged as usize, "damaged offset");
                    problems.push(format!("{partition} has {offsets} on broker {id}"));
                }
            }
        }
    }
    all.into_values().collect()
}

fn quorum(router: &mut Router) -> std::result::Result<Quorum, RequestError> {
    let log = TopicData::default()
        .with_topic_name(text("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let response = router.send(
        Route::Any,
        &DescribeQuorumRequest::default().with_topics(vec![log]),
    )?;
    check(response.error_code, response.error_message.as_ref())?;
    let log = response
        .topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .next();
    let log = log.ok_or_else(|| RequestError::new(ErrorKind::Other, "the answer names no log"))?;
    check(log.error_code, log.error_message.as_ref())?;

    // The leader's own time is its clock's, against which the others' are measured.
    let now = log
        .current_voters
        .iter()
        .map(|voter| voter.last_fetch_timestamp)
        .max();
    let voters = log.current_voters.iter().map(|voter| Voter {
        id: voter.replica_id.0,
        state: match now.unwrap_or(0) - voter.last_fetch_timestamp {
            _ if voter.replica_id == log.leader_id => "leader",
            ..SILENCE_MS => "follower",
            _ => "silent",
        },
        lag: (voter.log_end_offset >= 0)
            .then(|| (log.high_watermark - voter.log_end_offset).max(0)),
    });
    let mut voters = Vec::from_iter(voters);
    voters.sort_by_key(|voter| voter.id);
    Ok(Quorum {
        leader: log.leader_id.0,
        epoch: log.leader_epoch,
        voters,
    })
}

fn for_people(status: &Status) -> String {
    let mut parts = vec![format!(
        "Cluster {} has {}, {} and {}.",
        or_dash(status.cluster_id.as_ref()),
        count(status.brokers.len(), "broker"),
        count(status.topics, "topic"),
        count(status.partitions, "partition"),
    )];
    let mut table = Table::new([
        "broker", "state", "address", "rack", "leaders", "replicas", "size", "free",
    ]);
    for broker in &status.brokers {
        table.row([
            &broker.id,
            &broker.state,
            &or_dash(broker.address.as_ref()),
            &or_dash(broker.rack.as_ref()),
            &broker.leaders,
            &broker.replicas,
            &or_dash(broker.bytes.map(size)),
            &or_dash(broker.free_bytes.map(size)),
        ]);
    }
    parts.push(table.to_string());
    if let Some(quorum) = &status.quorum {
        let mut table = Table::new(["voter", "state", "lag"]);
        for voter in &quorum.voters {
            table.row([&voter.id, &voter.state, &or_dash(voter.lag)]);
        }
        parts.push(table.to_string());
    }
    if status.moving_partitions > 0 {
        let moving = count(status.moving_partitions, "partition");
        parts.push(format!(
            "Moving {moving}; penstock rebalance shows the progress."
        ));
    }
    let mut table = Table::new(["partition", "state", "leader", "replicas", "in-sync"]);
    for Troubled { partition, state } in &status.troubled_partitions {
        let (replicas, in_sync) = (list(&partition.replicas), list(&partition.in_sync));
        table.row([
            &partition.id,
            &state.words(),
            &or_dash(partition.leader),
            &replicas,
            &in_sync,
        ]);
    }
    parts.push(match status.troubled_partitions.is_empty() {
        true => "Every partition has a leader and all its replicas in sync.".to_owned(),
        false => table.to_string(),
    });
    parts.join("\n\n")
}
