//! Decides where replicas go, moving few of them. The same cluster always gives the same plan.
//!
//! Each topic is spread over the brokers first, since one busy topic is what overloads a broker,
//! and then all topics together. No move leaves a partition in fewer racks than it could have.

use std::collections::{BTreeMap, BTreeSet};

use penstock_client::{Partition, PartitionId};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::terminal::count;

#[derive(Default)]
pub struct Goal {
    /// The live brokers that may hold replicas, with their racks.
    pub brokers: BTreeMap<i32, Option<String>>,
    /// The brokers that must end up with none.
    pub drain: Vec<i32>,
    /// The topics to work on, or none for all. The others still count as load.
    pub topics: Vec<String>,
    pub replicas: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub id: PartitionId,
    pub from: Vec<i32>,
    pub to: Vec<i32>,
}

impl Move {
    /// The brokers that must copy the partition.
    pub fn added(&self) -> impl Iterator<Item = i32> {
        self.to.iter().copied().filter(|id| !self.from.contains(id))
    }
}

/// How many of something each broker has.
#[derive(Default)]
struct Tally(BTreeMap<i32, i64>);

impl Tally {
    fn of(brokers: impl IntoIterator<Item = i32>) -> Tally {
        let mut tally = Tally::default();
        brokers.into_iter().for_each(|id| tally.add(id, 1));
        tally
    }

    fn add(&mut self, broker: i32, change: i64) {
        *self.0.entry(broker).or_default() += change;
    }

    fn at(&self, broker: i32) -> i64 {
        self.0.get(&broker).copied().unwrap_or(0)
    }

    /// Whether one of `brokers` has more than the mean, and the other less.
    fn straddles_mean(&self, more: i32, less: i32, brokers: usize) -> bool {
        let (sum, brokers) = (self.0.values().sum::<i64>(), brokers as i64);
        self.at(more) * brokers > sum && self.at(less) * brokers < sum
    }
}

impl Goal {
    /// Whether to even the load out, rather than make only the moves that were asked for.
    pub fn spreads(&self) -> bool {
        self.drain.is_empty() && self.replicas.is_none()
    }

    pub fn covers(&self, id: &PartitionId) -> bool {
        self.topics.is_empty() || self.topics.contains(&id.topic)
    }

    /// `partitions` are all that the cluster has, with those of a topic together.
    pub fn plan(&self, partitions: &[Partition]) -> Result<Vec<Move>> {
        let mut total = Tally::of(partitions.iter().flat_map(|one| one.replicas.clone()));
        let mut topics = Vec::new();
        for partitions in partitions.chunk_by(|a, b| a.id.topic == b.id.topic) {
            if self.covers(&partitions[0].id) {
                let mut topic = Layout::new(self, partitions);
                (0..partitions.len())
                    .try_for_each(|at| topic.resize(&partitions[at], at, &mut total))?;
                topics.push(topic);
            }
        }
        if self.spreads() {
            // Moves across the mean come first, since no later move has to undo one.
            for across_mean in [true, false] {
                while topics
                    .iter_mut()
                    .map(|one| one.spread(&mut total, across_mean))
                    .sum::<usize>()
                    > 0
                {}
            }
        }
        let mut moves = Vec::from_iter(topics.into_iter().flat_map(|topic| topic.moves));
        moves.retain(|one| self.spreads() || one.from != one.to);
        spread_leaders(partitions, &mut moves);
        moves.retain(|one| one.from != one.to);
        Ok(moves)
    }

    /// How many of `others` are in the broker's rack.
    fn neighbours(&self, broker: i32, others: &[i32]) -> usize {
        let rack = |id: &i32| self.brokers.get(id)?.as_ref();
        let shares = |id: &&i32| **id != broker && rack(id).is_some() && rack(id) == rack(&broker);
        others.iter().filter(shares).count()
    }
}

/// One topic's replicas, as the plan has them so far.
struct Layout<'a> {
    goal: &'a Goal,
    moves: Vec<Move>,
    load: Tally,
}

impl Layout<'_> {
    fn new<'a>(goal: &'a Goal, partitions: &[Partition]) -> Layout<'a> {
        let stay = |partition: &Partition| Move {
            id: partition.id.clone(),
            from: partition.replicas.clone(),
            to: partition.replicas.clone(),
        };
        Layout {
            goal,
            moves: partitions.iter().map(stay).collect(),
            load: Tally::of(partitions.iter().flat_map(|one| one.replicas.clone())),
        }
    }

    /// Takes the partition off the drained brokers, and gives it the wanted number of replicas.
    fn resize(&mut self, partition: &Partition, at: usize, total: &mut Tally) -> Result {
        let (goal, mut to) = (self.goal, partition.replicas.clone());
        let wanted = goal.replicas.unwrap_or(to.len());
        let mut kept = to.iter().filter(|id| !goal.drain.contains(id));
        if let Some(down) = kept.find(|id| !goal.brokers.contains_key(id)) {
            return Err(Error::new(format!(
                "broker {down}, which holds {}, is down; start it, or move its replicas with --drain {down}",
                partition.id
            )));
        }
        if wanted > goal.brokers.len() {
            let (needed, brokers) = (
                count(wanted, "replica"),
                count(goal.brokers.len(), "broker"),
            );
            let topic = &partition.id.topic;
            return Err(Error::new(format!(
                "topic {topic} needs {needed}, with only {brokers} to hold them"
            )));
        }
        loop {
            let unfit = |id: i32| (goal.drain.contains(&id), !partition.in_sync.contains(&id));
            let worst = to
                .iter()
                .copied()
                .max_by_key(|&id| (unfit(id), self.crowding(id, &to, total)));
            let Some(worst) = worst.filter(|id| goal.drain.contains(id) || to.len() > wanted)
            else {
                break;
            };
            to.retain(|id| *id != worst);
            self.count(worst, -1, total);
        }
        while let Some(best) = self.roomiest(&to, total).filter(|_| to.len() < wanted) {
            to.push(best);
            self.count(best, 1, total);
        }
        self.moves[at].to = to;
        Ok(())
    }

    /// Makes at most one move in each partition, and says how many it made.
    ///
    /// Each lowers the sharing of racks, or else the topic's imbalance, or else the total
    /// imbalance, so they come to an end.
    fn spread(&mut self, total: &mut Tally, across_mean: bool) -> usize {
        let mut made = 0;
        for at in 0..self.moves.len() {
            let Move { from, to, .. } = &self.moves[at];
            let best = (0..to.len()).filter_map(|slot| {
                let (old, mut others) = (to[slot], to.clone());
                others.remove(slot);
                let new = self.roomiest(&others, total)?;
                let (before, after) = (
                    self.crowding(old, to, total),
                    self.crowding(new, &others, total),
                );
                let gain = (
                    before.0 - after.0,
                    before.1 - after.1 - 1,
                    before.2 - after.2 - 1,
                );
                let tally = if gain.1 > 0 { &self.load } else { &*total };
                let is_due = !across_mean
                    || gain.0 > 0
                    || tally.straddles_mean(old, new, self.goal.brokers.len());
                // A replica that the plan adds anyway costs nothing to send elsewhere.
                (gain > (0, 0, 0) && is_due).then_some((gain, !from.contains(&old), slot, new))
            });
            if let Some((_, _, slot, new)) = best.max() {
                let old = std::mem::replace(&mut self.moves[at].to[slot], new);
                self.count(old, -1, total);
                self.count(new, 1, total);
                made += 1;
            }
        }
        made
    }

    /// The best broker for one more replica beside `others`.
    fn roomiest(&self, others: &[i32], total: &Tally) -> Option<i32> {
        let free = self.goal.brokers.keys().filter(|id| !others.contains(id));
        free.copied()
            .min_by_key(|&id| self.crowding(id, others, total))
    }

    /// What speaks against a replica on this broker, the weightiest first.
    fn crowding(&self, broker: i32, others: &[i32], total: &Tally) -> (i64, i64, i64) {
        let neighbours = self.goal.neighbours(broker, others) as i64;
        (neighbours, self.load.at(broker), total.at(broker))
    }

    fn count(&mut self, broker: i32, change: i64, total: &mut Tally) {
        self.load.add(broker, change);
        total.add(broker, change);
    }
}

/// Evens out the preferred leaders by reordering the replicas of `moves`, which copies nothing.
fn spread_leaders(partitions: &[Partition], moves: &mut [Move]) {
    let moved = BTreeSet::from_iter(moves.iter().map(|one| &one.id));
    let staying = partitions.iter().filter(|one| !moved.contains(&one.id));
    let lists = staying
        .map(|one| &one.replicas)
        .chain(moves.iter().map(|one| &one.to));
    let mut leaders = Tally::of(lists.filter_map(|replicas| replicas.first().copied()));
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for Move { to, .. } in moves.iter_mut() {
            let best = (1..to.len()).min_by_key(|&slot| leaders.at(to[slot]));
            if let Some(slot) = best.filter(|&slot| leaders.at(to[0]) - leaders.at(to[slot]) > 1) {
                leaders.add(to[0], -1);
                leaders.add(to[slot], 1);
                to.swap(0, slot);
                has_changed = true;
            }
        }
    }
}
