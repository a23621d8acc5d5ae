//! A metadata image, with what this node derives from it: each topic's settings, and the shard
//! that owns each partition.
//!
//! Ownership lives only in memory, so a restart may assign partitions to any number of shards.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_config::{Config, TopicConfig};
use penstock_metadata::{Image, NodeId, PartitionId, Topic, is_internal};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use crate::failure::Failure;
use crate::mailbox::ShardId;

/// A topic, with its settings and the shard that owns each of its partitions.
pub struct Route {
    pub topic: Arc<Topic>,
    /// An error if this release can't honour the topic's settings.
    pub config: Result<TopicConfig, String>,
    /// Indexed by partition number. `None` where this node has no replica.
    pub owners: Vec<Option<ShardId>>,
}

impl Route {
    /// The shard that owns a partition, and the partition's id.
    pub fn locate(&self, index: i32) -> Result<(ShardId, PartitionId), Failure> {
        let owner = usize::try_from(index)
            .ok()
            .and_then(|index| self.owners.get(index));
        Ok((
            owner
                .ok_or(Failure::UnknownPartition)?
                .ok_or(Failure::NotLeader)?,
            PartitionId {
                topic: self.topic.id,
                index,
            },
        ))
    }

    /// The name of a partition's folder.
    pub fn folder(&self, index: i32) -> String {
        format!("{}-{index}", self.topic.name)
    }
}

#[derive(Default)]
pub struct View {
    pub image: Arc<Image>,
    by_name: HashMap<Arc<str>, Arc<Route>>,
    by_id: FxHashMap<Uuid, Arc<Route>>,
}

impl View {
    pub fn route(&self, name: &str) -> Result<&Route, Failure> {
        self.by_name
            .get(name)
            .map(|route| &**route)
            .ok_or(Failure::UnknownPartition)
    }

    pub fn route_by_id(&self, id: Uuid) -> Result<&Route, Failure> {
        self.by_id
            .get(&id)
            .map(|route| &**route)
            .ok_or(Failure::UnknownTopicId)
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.by_id.values().map(|route| &**route)
    }

    /// Whether `image` takes away a replica that `me` has in this view.
    pub fn loses_replicas(&self, me: NodeId, image: &Image) -> bool {
        self.routes()
            .any(|route| match image.topic_by_id(route.topic.id) {
                None => true,
                Some(topic) if Arc::ptr_eq(topic, &route.topic) => false,
                Some(topic) => (route.owners.iter().zip(&topic.partitions))
                    .any(|(owner, partition)| owner.is_some() && !partition.replicas.contains(&me)),
            })
    }

    /// The routes that are new or changed since `earlier`, or all routes if a broker has changed.
    pub fn changed_since<'a>(&'a self, earlier: &'a View) -> impl Iterator<Item = &'a Route> {
        let same_brokers = self.image.brokers == earlier.image.brokers;
        let is_same = move |id, route| {
            same_brokers
                && earlier
                    .by_id
                    .get(id)
                    .is_some_and(|old| Arc::ptr_eq(old, route))
        };
        self.by_id
            .iter()
            .filter(move |(id, route)| !is_same(*id, *route))
            .map(|(_, route)| &**route)
    }

    /// The view of a later image. Replicas stay where they are, and each new one goes to the
    /// shard that has fewest.
    pub fn advance(&self, image: Arc<Image>, config: &Config, shards: usize) -> View {
        let mut loads = vec![0usize; shards];
        let surviving = image.topics().filter_map(|topic| self.by_id.get(&topic.id));
        for owner in surviving.flat_map(|route| route.owners.iter().flatten()) {
            loads[owner.0] += 1;
        }
        let mut least_loaded = || {
            let shard = (0..shards)
                .min_by_key(|shard| loads[*shard])
                .expect("there is a shard");
            loads[shard] += 1;
            ShardId(shard)
        };

        let me = NodeId(config.node_id);
        let same_defaults = image.cluster_configs == self.image.cluster_configs
            && image.broker_configs.get(&me) == self.image.broker_configs.get(&me);
        let config = live_config(config, &image);
        let mut next = View {
            image: image.clone(),
            ..View::default()
        };
        for topic in image.topics() {
            let route = match self.by_id.get(&topic.id) {
                Some(old) if same_defaults && Arc::ptr_eq(&old.topic, topic) => old.clone(),
                old => {
                    let owners = topic.partitions.iter().enumerate();
                    let owners = Vec::from_iter(owners.map(|(index, partition)| {
                        let owner = old.and_then(|old| *old.owners.get(index)?);
                        let is_here = partition.replicas.contains(&me);
                        is_here.then(|| owner.unwrap_or_else(&mut least_loaded))
                    }));
                    let config = config
                        .topic(&topic.configs)
                        .map(|config| override_if_internal(topic, config))
                        .map_err(|error| error.to_string());
                    Arc::new(Route {
                        topic: topic.clone(),
                        config,
                        owners,
                    })
                }
            };
            next.by_name.insert(topic.name.clone(), route.clone());
            next.by_id.insert(topic.id, route);
        }
        next
    }
}

/// A node's settings, overridden by the dynamic ones that `image` has for it and the cluster.
pub(crate) fn live_config(config: &Config, image: &Image) -> Config {
    let own = image.broker_configs.get(&NodeId(config.node_id));
    config.under(&image.cluster_configs, own)
}

/// Overrides the settings of an internal topic: coordinators' records are always synced and
/// compacted, never expire or face an unclean election, and may use the disk's reserve.
fn override_if_internal(topic: &Topic, config: TopicConfig) -> TopicConfig {
    if !is_internal(&topic.name) {
        return config;
    }
    TopicConfig {
        flush_messages: Some(1),
        retention_bytes: None,
        retention_age: None,
        compaction: Some(config.compaction.clone().unwrap_or_default()),
        unclean_election: false,
        uses_reserve: true,
        ..config
    }
}

#[cfg(test)]
mod tests {
    use penstock_metadata::{Command, Layout, NewTopic, Registration};

    use super::*;

    #[test]
    fn new_partitions_even_out_the_shards_and_old_ones_stay() {
        let config = Config::load(None, [], &[]).unwrap();
        let mut image = Image::default();
        image.apply(
            1,
            &Command::RegisterBroker(Registration::after(&image, NodeId(1))),
        );
        let mut view = View::default();
        for (name, partitions) in [("z", 4), ("a", 5)] {
            let layout = Layout::Spread {
                partitions,
                replication_factor: None,
            };
            let topic = NewTopic {
                id: Uuid::new_v4(),
                name: name.into(),
                layout,
                configs: [].into(),
            };
            image.apply(
                2,
                &Command::CreateTopics {
                    topics: vec![topic],
                    max_partitions: 100,
                },
            );
            view = view.advance(Arc::new(image.clone()), &config, 3);
        }
        assert_eq!(
            view.route("z").unwrap().owners,
            [0, 1, 2, 0].map(ShardId).map(Some)
        );
        assert_eq!(
            view.route("a").unwrap().owners,
            [1, 2, 0, 1, 2].map(ShardId).map(Some)
        );
    }
}
