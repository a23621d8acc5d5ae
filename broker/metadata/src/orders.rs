//! Elections and reassignments that an operator orders, and the growth of internal topics.
//!
//! A reassignment adds the new replicas at once, and they catch up as any follower does. The old
//! replicas are removed in the step that finds every new one in the ISR, at least the minimum ISR
//! among the target replicas, and one of those leading. A leader that is to be removed hands over
//! first, so that no `acks=1` record is lost.
//!
//! No replica is removed while one that stays is mending, or as a result of an election that may
//! have lost records.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::{Brokers, is_active, is_after_first_release};
use crate::command::{Order, Refusal};
use crate::ids::{NodeId, PartitionId};
use crate::image::Image;
use crate::level::FeatureLevel;
use crate::partition::{Partition, Reassignment};
use crate::topic::{DEFAULT_REPLICAS, Topic};

impl Image {
    pub(super) fn apply_orders(
        &mut self,
        orders: &[(PartitionId, Order)],
    ) -> Vec<Result<(), Refusal>> {
        let mut results = Vec::with_capacity(orders.len());
        for orders in orders.chunk_by(|one, next| one.0.topic == next.0.topic) {
            let Some(mut topic) = self.topic_by_id(orders[0].0.topic).cloned() else {
                results.extend(orders.iter().map(|_| Err(Refusal::UnknownTopicId)));
                continue;
            };
            let edited = Arc::make_mut(&mut topic);
            results.extend(
                (orders.iter()).map(|(id, order)| self.apply_order(edited, id.index, order)),
            );
            self.put_topic(topic);
        }
        results
    }

    fn apply_order(&self, topic: &mut Topic, index: i32, order: &Order) -> Result<(), Refusal> {
        let old = topic.partitions.get(index as usize);
        let old = old.ok_or(Refusal::UnknownPartition)?;
        let mut new = old.clone();
        match order {
            Order::ElectPreferred => new.elect_preferred(&self.brokers)?,
            Order::ElectUnclean => new.elect_unclean(&self.brokers)?,
            Order::CancelReassignment => new.cancel()?,
            Order::Reassign {
                target,
                may_resize,
                verifies,
            } => {
                self.check_replicas(index, target)
                    .map_err(Refusal::InvalidAssignment)?;
                let from = old.target().len();
                let to = target.len();
                if from != to && !may_resize {
                    return Err(Refusal::Resized { from, to });
                }
                topic.grows &= to >= from;
                new.reassign(target.clone(), *verifies, self);
            }
        }
        self.set_min_isr(&topic.configs, &mut new);
        topic.partitions[index as usize] = old.revised(&self.brokers, |next| *next = new);
        Ok(())
    }

    /// Adds replicas to the partitions of growing topics, up to the default number. Each goes to
    /// the rack with the fewest replicas of its partition, and then to the broker with the fewest
    /// of its topic.
    pub(super) fn grow_topics(&mut self) {
        let growing = self.topics().filter(|topic| topic.grows);
        for topic in growing.cloned().collect::<Vec<_>>() {
            let mut loads = BTreeMap::<NodeId, usize>::new();
            for node in topic.partitions.iter().flat_map(Partition::target) {
                *loads.entry(*node).or_default() += 1;
            }
            let mut rotation = 0;
            self.revise(&topic, |image, topic, partition| {
                let mut target = partition.target().to_vec();
                while target.len() < DEFAULT_REPLICAS
                    && let Some(node) = image.best_addition(&target, &loads)
                {
                    *loads.entry(node).or_default() += 1;
                    target.push(node);
                }
                if target != partition.target() {
                    // Rotate the preferred leader, so that one broker doesn't lead every partition.
                    target.sort_unstable();
                    let first = rotation % target.len();
                    target.rotate_left(first);
                    rotation += 1;
                    let verifies = image.level >= FeatureLevel::VERIFIED_MOVES;
                    partition.reassign(target, verifies, image);
                    image.set_min_isr(&topic.configs, partition);
                }
            });
        }
    }

    fn best_addition(&self, chosen: &[NodeId], loads: &BTreeMap<NodeId, usize>) -> Option<NodeId> {
        let rack = |node: &NodeId| self.brokers.get(node)?.rack.as_ref();
        let rack_mates = |node: &NodeId| {
            let is_mate = |other: &&NodeId| rack(node).is_some() && rack(other) == rack(node);
            chosen.iter().filter(is_mate).count()
        };
        (self.brokers.keys().copied())
            .filter(|node| is_active(&self.brokers, *node) && !chosen.contains(node))
            .min_by_key(|node| (rack_mates(node), loads.get(node)))
    }
}

impl Partition {
    /// The partition's replicas, or during a reassignment those that it will end with.
    pub fn target(&self) -> &[NodeId] {
        (self.reassignment.as_ref()).map_or(&self.replicas, |reassignment| &reassignment.target)
    }

    fn elect_preferred(&mut self, brokers: &Brokers) -> Result<(), Refusal> {
        let preferred = self.replicas[0];
        if self.leader == Some(preferred) {
            return Err(Refusal::ElectionNotNeeded);
        } else if !self.may_take_over(preferred, brokers) {
            return Err(Refusal::NoPreferredLeader);
        }
        self.successor = Some(preferred);
        Ok(())
    }

    fn elect_unclean(&mut self, brokers: &Brokers) -> Result<(), Refusal> {
        if self.leader.is_some() {
            return Err(Refusal::ElectionNotNeeded);
        }
        let mut logs = Vec::new();
        // Go backwards to favour the preferred leader, since `max_by_key` takes the last of equals.
        for node in (self.replicas.iter().rev()).filter(|node| is_active(brokers, **node)) {
            // Wait for every active replica's report, so that an empty log can't win by reporting
            // first.
            let report = self.reports.get(node).ok_or(Refusal::NoCandidate)?;
            logs.extend(report.log.map(|end| (*node, end)));
        }
        let best = logs.into_iter().max_by_key(|(_, end)| *end);
        let winner = best.map(|(node, _)| node).or(self.first_lost(brokers));
        self.install(winner.ok_or(Refusal::NoCandidate)?, false, brokers);
        Ok(())
    }

    /// Starts a reassignment, or changes the target of the one under way. No replica is removed
    /// yet.
    fn reassign(&mut self, target: Vec<NodeId>, verifies: bool, image: &Image) {
        let under_way = self.reassignment.take();
        let original = under_way.map_or(self.replicas.clone(), |earlier| earlier.original);
        let leaving = self.replicas.iter().filter(|node| !target.contains(node));
        self.replicas = target.iter().chain(leaving).copied().collect();
        self.former.retain(|node| !target.contains(node));
        self.successor = None;
        let reassignment = self.reassignment.insert(Reassignment {
            original,
            target,
            min_isr: self.min_isr,
        });
        let is_able = |node: &&NodeId| verifies && is_after_first_release(&image.brokers, **node);
        let verifiers = Vec::from_iter(reassignment.verifiers().iter().filter(is_able));
        if !verifiers.is_empty() {
            self.mending.extend(verifiers);
            // The new partition epoch voids any `Change::Mending(false)` that is still on its way.
            self.partition_epoch += 1;
        }
    }

    fn cancel(&mut self) -> Result<(), Refusal> {
        let Reassignment { original, .. } =
            self.reassignment.take().ok_or(Refusal::NoReassignment)?;
        let kept = self.isr.iter().filter(|node| original.contains(node));
        let mut holders = self.isr.iter().chain(self.eligible.keys());
        if kept.count() < self.min_isr && holders.any(|node| !original.contains(node)) {
            return Err(Refusal::InvalidAssignment(
                "cancelling would drop copies of committed records, while too few of the original \
                 replicas are in sync; reassign to those, which waits for them"
                    .into(),
            ));
        }
        if self.would_hinder_mending(&original) {
            return Err(Refusal::InvalidAssignment(
                "cancelling could drop the only sound copy of batches that are damaged on an \
                 original replica; reassign to the original replicas, which waits for that"
                    .into(),
            ));
        }
        self.retain_replicas(original);
        Ok(())
    }

    /// Finishes the reassignment if the new replicas are ready, or asks the leader to hand over.
    pub(super) fn advance_reassignment(&mut self, brokers: &Brokers) {
        let Some(reassignment) = &self.reassignment else {
            return;
        };
        let target = reassignment.target.clone();
        let min_isr = reassignment.min_isr;
        // Fewer replicas are accepted only when none of them is behind.
        let is_shrinking = target.len() < reassignment.original.len();
        let needed = if is_shrinking { target.len() } else { min_isr };
        let is_in_sync = |node: &&NodeId| self.isr.contains(node);
        if target.iter().filter(is_in_sync).count() < needed
            || !reassignment.adding().all(|node| is_in_sync(&node))
            || self.would_hinder_mending(&target)
        {
            return;
        }
        if self.leader.is_some_and(|leader| target.contains(&leader)) {
            self.reassignment = None;
            self.min_isr = min_isr;
            self.retain_replicas(target);
        } else {
            self.successor = (target.into_iter()).find(|node| self.may_take_over(*node, brokers));
        }
    }

    /// Ends a reassignment that would remove replicas, with the old ones and the new all kept.
    pub(super) fn keep_all_replicas(&mut self) {
        let removes = |it: &mut Reassignment| it.target.len() < self.replicas.len();
        if let Some(ended) = self.reassignment.take_if(removes) {
            self.min_isr = self.min_isr.max(ended.min_isr);
        }
    }

    /// Whether keeping only `kept` would remove a replica that one of them may need for mending.
    fn would_hinder_mending(&self, kept: &[NodeId]) -> bool {
        kept.len() < self.replicas.len() && kept.iter().any(|node| self.mending.contains(node))
    }

    /// Removes every replica but these.
    fn retain_replicas(&mut self, replicas: Vec<NodeId>) {
        let stays = |node: &NodeId| replicas.contains(node);
        (self.former).extend(self.replicas.iter().filter(|node| !stays(node)));
        self.isr =
            Vec::from_iter((replicas.iter().copied()).filter(|node| self.isr.contains(node)));
        self.eligible.retain(|node, _| stays(node));
        self.unsynced.retain(stays);
        self.outdated.retain(stays);
        self.mending.retain(stays);
        self.reports.retain(|node, _| stays(node));
        self.leader = self.leader.filter(stays);
        self.successor = self.successor.filter(|node| *node == replicas[0]);
        self.replicas = replicas;
    }
}
