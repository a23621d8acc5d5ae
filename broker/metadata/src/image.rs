//! The metadata at one index of the quorum's log, and how a command is applied to it.
//!
//! Copies of an image share their topics, so a copy and a change to one topic each cost far less
//! than the number of topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rpds::{QueueSync, RedBlackTreeMapSync, RedBlackTreeSetSync};
use uuid::Uuid;

use crate::access::Access;
use crate::broker::{Broker, BrokerState};
use crate::command::{Addition, Command, NewTopic, Outcome, Refusal};
use crate::configs::Configs;
use crate::ids::{NodeId, PartitionId};
use crate::level::{FeatureLevel, LevelRange};
use crate::partition::Partition;
use crate::topic::Topic;

/// How many deleted topic ids are remembered, besides those of the latest deletion.
pub(super) const DELETED_IDS_KEPT: usize = 16_384;
const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// The index of the last log entry applied.
    pub version: u64,
    /// The cluster's unique id, whose first part may come from `cluster.id`. Empty until the
    /// cluster has formed.
    pub cluster_id: String,
    /// What the cluster may write. It never falls.
    pub level: FeatureLevel,
    /// The levels that each node last offered, by its directory id.
    pub offers: BTreeMap<Uuid, LevelRange>,
    /// The voters that formed the cluster.
    pub founders: BTreeSet<NodeId>,
    /// The founders that aren't brokers.
    pub(super) controllers: BTreeSet<NodeId>,
    pub brokers: BTreeMap<NodeId, Broker>,
    /// The live settings of every broker.
    pub cluster_configs: Configs,
    /// The live settings of single brokers, which override `cluster_configs`.
    pub broker_configs: BTreeMap<NodeId, Configs>,
    /// The folders of the controllers that were removed from the voters.
    pub dismissed: BTreeSet<Uuid>,
    pub access: Arc<Access>,
    by_name: RedBlackTreeMapSync<Arc<str>, Arc<Topic>>,
    by_id: RedBlackTreeMapSync<Uuid, Arc<Topic>>,
    by_collision_key: RedBlackTreeMapSync<String, Arc<str>>,
    deleted: RedBlackTreeSetSync<Uuid>,
    pub(super) deleted_oldest_first: QueueSync<Uuid>,
    pub(super) partition_count: usize,
    pub(super) next_producer_id: i64,
}

impl Image {
    /// The id that clients see.
    pub fn public_cluster_id(&self) -> &str {
        self.cluster_id.split('/').next().unwrap_or_default()
    }

    /// Whether every founder has registered, so that the brokers can be counted.
    pub fn is_formed(&self) -> bool {
        self.founders
            .iter()
            .all(|node| self.brokers.contains_key(node) || self.controllers.contains(node))
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?
            .partitions
            .get(id.index as usize)
    }

    /// All topics, in name order.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// Whether this topic is known to have been deleted. Old deletions are forgotten, so `false`
    /// proves nothing, and only `true` is a reason to remove data.
    pub fn was_deleted(&self, id: Uuid) -> bool {
        self.deleted.contains(&id)
    }

    /// The topic whose name equals `name` when '.' and '_' are taken as the same.
    pub(super) fn colliding_name(&self, name: &str) -> Option<&Arc<str>> {
        self.by_collision_key.get(&collision_key(name))
    }

    /// Applies the command that the log holds at `index`.
    pub fn apply(&mut self, index: u64, command: &Command) -> Outcome {
        self.version = index;
        match command {
            Command::RegisterBroker(registration) => return self.register(index, registration),
            Command::RegisterController(node) => drop(self.controllers.insert(*node)),
            Command::Fence { node, epoch } => {
                self.set_broker_state(*node, *epoch, BrokerState::Fenced)
            }
            Command::Unfence { node, epoch } => {
                self.set_broker_state(*node, *epoch, BrokerState::Active)
            }
            Command::ShutDown { node, epoch } => {
                self.set_broker_state(*node, *epoch, BrokerState::Stopping)
            }
            Command::ChangePartitions {
                node,
                epoch,
                changes,
            } => self.change_partitions(*node, *epoch, changes),
            Command::Recover => self.recover(),
            Command::CreateTopics {
                topics,
                max_partitions,
            } => {
                let results = topics
                    .iter()
                    .map(|new| self.create_topic(new, *max_partitions));
                return Outcome::Topics(results.collect());
            }
            Command::DeleteTopics(ids) => {
                self.forget_old_deletions();
                return Outcome::Topics(ids.iter().map(|id| self.delete_topic(*id)).collect());
            }
            Command::AllocateProducerIds => {
                let first = self.next_producer_id;
                self.next_producer_id += PRODUCER_ID_BLOCK;
                return Outcome::ProducerIds(first..self.next_producer_id);
            }
            Command::AlterConfigs(alterations) => {
                return Outcome::Topics(
                    alterations
                        .iter()
                        .map(|one| self.alter_configs(one))
                        .collect(),
                );
            }
            Command::AddPartitions {
                additions,
                max_partitions,
            } => {
                let results = additions
                    .iter()
                    .map(|one| self.add_partitions(one, *max_partitions));
                return Outcome::Topics(results.collect());
            }
            Command::OrderPartitions(orders) => return Outcome::Topics(self.apply_orders(orders)),
            Command::UnregisterBroker(node) => {
                return Outcome::Topics(vec![self.unregister(*node)]);
            }
            Command::ChangeAccess(changes) => {
                let access = Arc::make_mut(&mut self.access);
                changes.iter().for_each(|it| access.apply(it.clone()));
            }
            Command::SetDismissed {
                directory_id,
                is_dismissed,
            } => {
                self.dismissed.remove(directory_id);
                self.dismissed.extend(is_dismissed.then_some(directory_id));
            }
            Command::OfferLevels {
                directory_id,
                levels,
            } => drop(self.offers.insert(*directory_id, *levels)),
            Command::RaiseLevel { level, controllers } => self.raise_level(*level, controllers),
        }
        Outcome::Applied
    }

    fn create_topic(&mut self, new: &NewTopic, max_partitions: usize) -> Result<(), Refusal> {
        let topic = self.plan_topic(new, max_partitions)?;
        self.add_topic(Arc::new(topic));
        Ok(())
    }

    fn add_partitions(
        &mut self,
        addition: &Addition,
        max_partitions: usize,
    ) -> Result<(), Refusal> {
        let (mut topic, added) = self.plan_addition(addition, max_partitions)?;
        self.partition_count += added.len();
        Arc::make_mut(&mut topic).partitions.extend(added);
        self.put_topic(topic);
        Ok(())
    }

    pub(super) fn add_topic(&mut self, topic: Arc<Topic>) {
        self.partition_count += topic.partitions.len();
        self.by_collision_key
            .insert_mut(collision_key(&topic.name), topic.name.clone());
        self.put_topic(topic);
    }

    pub(super) fn put_topic(&mut self, topic: Arc<Topic>) {
        self.by_id.insert_mut(topic.id, topic.clone());
        self.by_name.insert_mut(topic.name.clone(), topic);
    }

    fn delete_topic(&mut self, id: Uuid) -> Result<(), Refusal> {
        let topic = self.topic_by_id(id).ok_or(Refusal::UnknownTopicId)?.clone();
        self.partition_count -= topic.partitions.len();
        self.by_collision_key
            .remove_mut(&collision_key(&topic.name));
        self.by_id.remove_mut(&id);
        self.by_name.remove_mut(&topic.name);
        self.remember_deletion(id);
        Ok(())
    }

    pub(super) fn remember_deletion(&mut self, id: Uuid) {
        self.deleted.insert_mut(id);
        self.deleted_oldest_first.enqueue_mut(id);
    }

    fn forget_old_deletions(&mut self) {
        while self.deleted.size() > DELETED_IDS_KEPT
            && let Some(oldest) = self.deleted_oldest_first.peek()
        {
            self.deleted.remove_mut(oldest);
            self.deleted_oldest_first.dequeue_mut();
        }
    }
}

/// Metric names don't tell '.' from '_', so Kafka lets no two topics differ only in those.
fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}
