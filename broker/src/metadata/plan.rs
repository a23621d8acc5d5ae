//! Checks a new topic and places its replicas. Nothing is allocated for a partition count until
//! that count has been accepted.

use std::collections::BTreeSet;

use penstock_engine::LeaderEpoch;

use super::{Image, Layout, NewTopic, NodeId, Partition, Refusal, Topic};

const MAX_NAME_LENGTH: usize = 249;
const DEFAULT_REPLICAS: usize = 3;

/// Applies Kafka's rules for a topic's name, which also make it safe as part of a folder's name.
pub(crate) fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let reason = if name.is_empty() {
        "it is empty".to_owned()
    } else if name == "." || name == ".." {
        format!("'{name}' is not allowed")
    } else if name.len() > MAX_NAME_LENGTH {
        format!("it is longer than {MAX_NAME_LENGTH} characters")
    } else if !name.bytes().all(legal) {
        let name = name.escape_debug();
        format!("'{name}' has characters other than ASCII letters, digits, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(Refusal::InvalidName(reason))
}

impl Image {
    /// The topic that creating `new` would add, if the cluster may have `max_partitions` in all.
    pub(crate) fn plan_topic(
        &self,
        new: &NewTopic,
        max_partitions: usize,
    ) -> Result<Topic, Refusal> {
        self.check_unused(new)?;
        let replicas = match &new.layout {
            Layout::Spread {
                partitions,
                replication_factor,
            } => {
                let count = usize::try_from(*partitions)
                    .ok()
                    .filter(|count| *count > 0)
                    .ok_or(Refusal::InvalidPartitions(*partitions))?;
                let replicas = self.replica_count(*replication_factor)?;
                self.check_room(count, max_partitions)?;
                self.spread(count, replicas)
            }
            Layout::Assigned(assignment) => {
                self.check_room(assignment.len(), max_partitions)?;
                self.assigned(assignment)
                    .map_err(Refusal::InvalidAssignment)?
            }
        };
        let partitions = replicas.into_iter().map(|replicas| Partition {
            leader: replicas.first().copied(),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            isr: replicas.clone(),
            replicas,
        });
        Ok(Topic {
            id: new.id,
            name: new.name.as_str().into(),
            configs: new.configs.clone(),
            partitions: partitions.collect(),
        })
    }

    fn check_unused(&self, NewTopic { id, name, .. }: &NewTopic) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.topic(name).is_some() {
            return Err(Refusal::TopicExists(name.clone()));
        }
        if let Some(other) = self.colliding_name(name) {
            let reason = format!("'{name}' collides with existing topic '{other}'");
            return Err(Refusal::InvalidName(reason));
        }
        if self.topic_by_id(*id).is_some() || self.was_deleted(*id) {
            return Err(Refusal::TopicExists(id.to_string()));
        }
        Ok(())
    }

    fn check_room(&self, wanted: usize, limit: usize) -> Result<(), Refusal> {
        let existing = self.partition_count;
        if wanted > limit.saturating_sub(existing) {
            return Err(Refusal::TooManyPartitions {
                wanted,
                existing,
                limit,
            });
        }
        Ok(())
    }

    fn replica_count(&self, factor: Option<i16>) -> Result<usize, Refusal> {
        let brokers = self.brokers.len();
        let wanted = factor.unwrap_or(brokers.clamp(1, DEFAULT_REPLICAS) as i16);
        usize::try_from(wanted)
            .ok()
            .filter(|count| (1..=brokers).contains(count))
            .ok_or(Refusal::InvalidReplicationFactor { wanted, brokers })
    }

    /// Starts where the previous topic ended, so that small topics don't share one leader.
    fn spread(&self, partitions: usize, replicas: usize) -> Vec<Vec<NodeId>> {
        let brokers: Vec<NodeId> = self.brokers.keys().copied().collect();
        let from = |first| {
            (first..first + replicas)
                .map(|n| brokers[n % brokers.len()])
                .collect()
        };
        (self.partition_count..)
            .take(partitions)
            .map(from)
            .collect()
    }

    fn assigned(&self, assignment: &[(i32, Vec<NodeId>)]) -> Result<Vec<Vec<NodeId>>, String> {
        let mut sorted: Vec<_> = assignment.iter().collect();
        sorted.sort_by_key(|(partition, _)| *partition);
        let (_, first) = sorted.first().ok_or("it has no partitions")?;
        for (expected, (partition, replicas)) in (0..).zip(&sorted) {
            if *partition != expected {
                return Err("partitions must be numbered from 0, without gaps or repeats".into());
            }
            if replicas.is_empty() {
                return Err(format!("partition {partition} has no replicas"));
            }
            if replicas.len() != first.len() {
                return Err(format!(
                    "partitions 0 and {partition} differ in their number of replicas"
                ));
            }
            let mut seen = BTreeSet::new();
            for node in replicas {
                if !self.brokers.contains_key(node) {
                    return Err(format!("broker {node} is not registered"));
                }
                if !seen.insert(node) {
                    return Err(format!("partition {partition} names broker {node} twice"));
                }
            }
        }
        Ok(sorted
            .into_iter()
            .map(|(_, replicas)| replicas.clone())
            .collect())
    }
}
