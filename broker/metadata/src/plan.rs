//! Checks new topics and partitions, and places their replicas. Nothing is allocated for a
//! partition count until that count has been accepted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::broker::is_active;
use crate::command::{Addition, Layout, NewTopic, Refusal};
use crate::configs::Configs;
use crate::ids::NodeId;
use crate::image::Image;
use crate::partition::Partition;
use crate::topic::{DEFAULT_REPLICAS, MAX_NAME_LENGTH, Topic, is_internal};

/// Applies Kafka's rules for a topic's name, which also make it safe as part of a folder's name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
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
    pub fn plan_topic(&self, new: &NewTopic, max_partitions: usize) -> Result<Topic, Refusal> {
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
        let has_default_size = matches!(
            new.layout,
            Layout::Spread {
                replication_factor: None,
                ..
            }
        );
        Ok(Topic {
            id: new.id,
            name: new.name.as_str().into(),
            configs: new.configs.clone(),
            partitions: self.new_partitions(&new.configs, replicas),
            grows: has_default_size && is_internal(&new.name),
        })
    }

    /// The topic that `addition` is for, and the partitions that it would gain.
    pub fn plan_addition(
        &self,
        addition: &Addition,
        max_partitions: usize,
    ) -> Result<(Arc<Topic>, Vec<Partition>), Refusal> {
        let topic = self.topic_by_id(addition.topic);
        let topic = topic.ok_or(Refusal::UnknownTopicId)?;
        let existing = topic.partitions.len();
        let wanted = addition.count;
        let count = (wanted.max(0) as usize).saturating_sub(existing);
        if count == 0 {
            return Err(Refusal::NotAnIncrease { existing, wanted });
        }
        self.check_room(count, max_partitions)?;
        let size = topic.partitions[0].target().len();
        let replicas = match &addition.replicas {
            None => self.spread(count, self.replica_count(Some(size as i16))?),
            Some(lists) if lists.len() != count => {
                let reason = format!("it has {} partition(s), not {count}", lists.len());
                return Err(Refusal::InvalidAssignment(reason));
            }
            Some(lists) => {
                for (partition, replicas) in (existing as i32..).zip(lists) {
                    self.check_new(partition, replicas, size)
                        .map_err(Refusal::InvalidAssignment)?;
                }
                lists.clone()
            }
        };
        Ok((topic.clone(), self.new_partitions(&topic.configs, replicas)))
    }

    fn new_partitions(&self, configs: &Configs, replicas: Vec<Vec<NodeId>>) -> Vec<Partition> {
        let partitions = replicas.into_iter().map(|replicas| {
            let min_isr = self.min_isr(configs, replicas.len());
            Partition::new(replicas, min_isr, &self.brokers)
        });
        partitions.collect()
    }

    pub fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.topic(name).is_some() {
            return Err(Refusal::TopicExists(name.to_owned()));
        }
        if let Some(other) = self.colliding_name(name) {
            let reason = format!("'{name}' collides with existing topic '{other}'");
            return Err(Refusal::InvalidName(reason));
        }
        Ok(())
    }

    fn check_unused(&self, NewTopic { id, name, .. }: &NewTopic) -> Result<(), Refusal> {
        self.check_new_name(name)?;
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
            .filter(|_| {
                self.brokers
                    .keys()
                    .any(|node| is_active(&self.brokers, *node))
            })
            .ok_or(Refusal::InvalidReplicationFactor { wanted, brokers })
    }

    /// Places the replicas of new partitions. Leaders go round-robin over the active brokers,
    /// starting where the previous topic ended so that small topics don't share one. Followers go
    /// to the racks with the fewest replicas of the partition, and then to the brokers with the
    /// fewest of the topic. Their order rotates with each round, so that a broker's partitions fail
    /// over to all the others.
    fn spread(&self, partitions: usize, replicas: usize) -> Vec<Vec<NodeId>> {
        let active = |node: &NodeId| is_active(&self.brokers, *node);
        let leaders: Vec<NodeId> = self.brokers.keys().copied().filter(active).collect();
        let leader = |number: usize| leaders[number % leaders.len()];
        let numbers = self.partition_count..self.partition_count + partitions;
        let mut loads: BTreeMap<NodeId, usize> =
            self.brokers.keys().map(|node| (*node, 0)).collect();
        numbers
            .clone()
            .for_each(|number| *loads.entry(leader(number)).or_default() += 1);

        let place = |number: usize| {
            let mut chosen = vec![leader(number)];
            let mut others: Vec<NodeId> = self.brokers.keys().copied().collect();
            let after_leader = others.partition_point(|node| *node <= chosen[0]);
            others.rotate_left(after_leader);
            others.pop();
            let lap = number / leaders.len() % others.len().max(1);
            others.rotate_left(lap);
            let order = others.clone();
            while chosen.len() < replicas {
                let rack = |node: &NodeId| self.brokers[node].rack.as_ref();
                let rack_mates = |node: &NodeId| {
                    chosen
                        .iter()
                        .filter(|other| rack(node).is_some() && rack(other) == rack(node))
                        .count()
                };
                let costs = others
                    .iter()
                    .map(|node| (!active(node), rack_mates(node), loads[node]));
                let (best, _) = costs
                    .enumerate()
                    .min_by_key(|(_, cost)| *cost)
                    .expect("enough brokers");
                *loads.entry(others[best]).or_default() += 1;
                chosen.push(others.remove(best));
            }
            chosen[1..].sort_by_key(|node| order.iter().position(|other| other == node));
            chosen
        };
        numbers.map(place).collect()
    }

    fn assigned(&self, assignment: &[(i32, Vec<NodeId>)]) -> Result<Vec<Vec<NodeId>>, String> {
        let mut sorted: Vec<_> = assignment.iter().collect();
        sorted.sort_by_key(|(partition, _)| *partition);
        let (_, first) = sorted.first().ok_or("it has no partitions")?;
        for (expected, (partition, replicas)) in (0..).zip(&sorted) {
            if *partition != expected {
                return Err("partitions must be numbered from 0, without gaps or repeats".into());
            }
            self.check_new(*partition, replicas, first.len())?;
        }
        Ok(sorted
            .into_iter()
            .map(|(_, replicas)| replicas.clone())
            .collect())
    }

    /// Checks the replicas of a new partition, in a topic whose first has `size` of them.
    fn check_new(&self, partition: i32, replicas: &[NodeId], size: usize) -> Result<(), String> {
        self.check_replicas(partition, replicas)?;
        if replicas.len() != size {
            return Err(format!(
                "partitions 0 and {partition} differ in their number of replicas"
            ));
        }
        if !replicas.iter().any(|node| is_active(&self.brokers, *node)) {
            return Err(format!(
                "every broker of partition {partition} is fenced or stopping"
            ));
        }
        Ok(())
    }

    pub(super) fn check_replicas(&self, partition: i32, replicas: &[NodeId]) -> Result<(), String> {
        if replicas.is_empty() {
            return Err(format!("partition {partition} has no replicas"));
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
        Ok(())
    }
}
