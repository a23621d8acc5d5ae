//! What a broker's registration, fencing and shutdown do to the metadata, and its replicas'
//! requests.

use std::sync::Arc;

use crate::broker::{Broker, BrokerState};
use crate::command::{Outcome, PartitionChange, Refusal, Registration};
use crate::ids::NodeId;
use crate::image::Image;
use crate::partition::{LogIntegrity, Partition};
use crate::topic::Topic;

/// How far epochs and producer ids jump when the quorum is rebuilt from a log that may be behind.
const RECOVERY_EPOCHS: i32 = 100_000;
const RECOVERY_PRODUCER_IDS: i64 = 1 << 32;

impl Image {
    pub(super) fn register(&mut self, index: u64, new: &Registration) -> Outcome {
        let old = self.brokers.get(&new.node);
        if let Some(same) = old.filter(|old| old.incarnation == new.incarnation) {
            return Outcome::Registered {
                broker_epoch: same.epoch,
            };
        }
        // A second process with this node id must have another folder, since a folder is locked. It
        // may take the id only once the first process is fenced.
        let is_taken = old.is_some_and(|old| {
            old.directory_id != new.directory_id && old.state != BrokerState::Fenced
        });
        if is_taken || old.map(|old| old.epoch) != new.previous_epoch {
            return Outcome::NotRegistered;
        }
        if self.is_left_behind(new.directory_id) {
            return Outcome::NotRegistered;
        }
        let integrity = match old {
            Some(old) if old.directory_id != new.directory_id => LogIntegrity::Suspect,
            Some(old) if new.clean_epoch == Some(old.epoch) => LogIntegrity::Whole,
            _ => LogIntegrity::IfSynced,
        };
        let earlier_flush = old.and_then(|old| old.flush.clone());
        let broker_epoch = index.cast_signed();
        let broker = Broker {
            epoch: broker_epoch,
            state: BrokerState::Active,
            incarnation: new.incarnation,
            directory_id: new.directory_id,
            rack: new.rack.clone(),
            endpoints: new.endpoints.clone(),
            peer_listener: new.peer_listener.clone(),
            min_insync_replicas: new.min_insync_replicas,
            flush: new.flush.clone(),
        };
        if let Some(old) = self.brokers.insert(new.node, broker)
            && old.directory_id != new.directory_id
        {
            self.offers.remove(&old.directory_id);
        }
        self.revise_all(|image, topic, partition| {
            image.set_min_isr(&topic.configs, partition);
            partition.withdraw(new.node, integrity);
            if new.flush != earlier_flush {
                image.resolve_crash_integrity(topic, partition, new.node, earlier_flush.as_ref());
            }
        });
        self.grow_topics();
        Outcome::Registered { broker_epoch }
    }

    pub(super) fn unregister(&mut self, node: NodeId) -> Result<(), Refusal> {
        let broker = self.brokers.get(&node);
        if broker.ok_or(Refusal::UnknownBroker(node))?.state == BrokerState::Active {
            return Err(Refusal::BrokerInUse(node, "it is running".into()));
        }
        let mut held = self.topics().flat_map(|topic| {
            let partitions = topic.partitions.iter().enumerate();
            let own = partitions.filter(move |(_, partition)| partition.replicas.contains(&node));
            own.map(move |(index, _)| (&topic.name, index))
        });
        if let Some((name, index)) = held.next() {
            let count = held.count() + 1;
            let reason =
                format!("it has {count} replica(s), such as {name}-{index}; reassign them first");
            return Err(Refusal::BrokerInUse(node, reason));
        }
        drop(held);
        // Its offer of feature levels stays, since its folder may still be a voter's.
        self.brokers.remove(&node);
        self.broker_configs.remove(&node);
        self.founders.remove(&node);
        self.revise_all(|image, topic, partition| image.set_min_isr(&topic.configs, partition));
        Ok(())
    }

    /// Has no effect unless `epoch` is the broker's current one.
    pub(super) fn set_broker_state(&mut self, node: NodeId, epoch: i64, state: BrokerState) {
        let Some(broker) = self
            .brokers
            .get_mut(&node)
            .filter(|broker| broker.epoch == epoch)
        else {
            return;
        };
        match (broker.state, state) {
            (BrokerState::Stopping, BrokerState::Active)
            | (BrokerState::Fenced, BrokerState::Stopping) => {
                return;
            }
            _ => broker.state = state,
        }
        self.revise_all(|_, _, partition| match state {
            BrokerState::Active => {}
            // The last member of an ISR has no successor, so it leads for as long as it can.
            BrokerState::Stopping if partition.isr == [node] => {}
            // Even a killed broker is withdrawn as `Whole`, since silence doesn't show that it has
            // lost anything. If it has restarted, it must register again before it can be elected,
            // and that lowers its integrity unless it stopped cleanly.
            BrokerState::Stopping | BrokerState::Fenced => {
                partition.withdraw(node, LogIntegrity::Whole)
            }
        });
        if state == BrokerState::Active {
            self.grow_topics();
        }
    }

    pub(super) fn change_partitions(
        &mut self,
        from: NodeId,
        epoch: i64,
        changes: &[PartitionChange],
    ) {
        if self
            .brokers
            .get(&from)
            .is_none_or(|broker| broker.epoch != epoch)
        {
            return;
        }
        let mut by_topic: Vec<_> = changes.iter().collect();
        by_topic.sort_by_key(|request| request.topic);
        for changes in by_topic.chunk_by(|one, next| one.topic == next.topic) {
            let Some(mut topic) = self
                .topic_by_id(changes[0].topic)
                .map(|topic| Topic::clone(topic))
            else {
                continue;
            };
            for request in changes {
                if let Some(partition) = topic.partitions.get_mut(request.index as usize)
                    && partition.partition_epoch == request.partition_epoch
                    && partition.replicas.contains(&from)
                {
                    let change = |partition: &mut Partition| {
                        partition.change(from, &request.change, &self.brokers)
                    };
                    *partition = partition.revised(&self.brokers, change);
                }
            }
            self.put_topic(Arc::new(topic));
        }
    }

    /// Follows the rebuilding of the quorum from one survivor. The image may lack committed
    /// changes, so every broker is fenced, no ISR is trusted, and epochs and producer ids jump past
    /// those that may have been given out.
    pub(super) fn recover(&mut self) {
        for broker in self.brokers.values_mut() {
            broker.state = BrokerState::Fenced;
        }
        self.next_producer_id += RECOVERY_PRODUCER_IDS;
        self.revise_all(|_, _, partition| {
            for node in partition.replicas.clone() {
                partition.withdraw(node, LogIntegrity::Suspect);
            }
            partition.former.clear();
            partition.leader_epoch.0 += RECOVERY_EPOCHS;
            partition.partition_epoch += RECOVERY_EPOCHS;
        });
    }

    pub(super) fn revise_all(&mut self, edit: impl Fn(&Image, &Topic, &mut Partition)) {
        for topic in self.topics().cloned().collect::<Vec<_>>() {
            self.revise(&topic, &edit);
        }
    }

    /// Edits every partition of a topic. If none changes, the topic stays shared with earlier
    /// images.
    pub(super) fn revise(
        &mut self,
        topic: &Topic,
        mut edit: impl FnMut(&Image, &Topic, &mut Partition),
    ) {
        let revise = |old: &Partition| old.revised(&self.brokers, |new| edit(self, topic, new));
        let partitions: Vec<_> = topic.partitions.iter().map(revise).collect();
        if partitions != topic.partitions {
            self.put_topic(Arc::new(Topic {
                name: topic.name.clone(),
                configs: topic.configs.clone(),
                partitions,
                ..*topic
            }));
        }
    }
}
