//! Runs the assignor when a group's epoch is ahead of its target, and stores what changed.

use std::collections::{BTreeMap, BTreeSet};

use penstock_metadata::{PartitionId, Topic};

use super::member::Member;
use super::state::ConsumerGroup;
use crate::group::assign::problem::{Cohort, Problem};
use crate::group::name::Name;
use crate::group::step::Step;

impl ConsumerGroup {
    /// Runs the assignor at most once per assignment interval, so that many members that join
    /// together cost few runs.
    pub(super) fn update_target(&mut self, step: &mut Step) {
        let elapsed = step.output.unix_ms.saturating_sub(self.target_ms);
        let is_recent = (0..step.settings.consumer_assignment_interval_ms).contains(&elapsed);
        if self.target_epoch == self.epoch || (is_recent && self.target_ms != 0) {
            return;
        }
        let image = step.output.image;
        let names = self.subscriptions.topics();
        let topics: Vec<&Topic> = names
            .filter_map(|name| Some(&**image.topic(name)?))
            .collect();
        // Sort static members first, by instance id, so that a restart with a new member id doesn't
        // change the range assignment.
        let mut members: Vec<(&Name, &Member)> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| {
            let instance = member.profile.instance.as_ref();
            (instance.is_none(), instance)
        });
        let assignor = self.subscriptions.assignor(step.settings);
        let shares = self.problem(&members, &topics).solve(assignor);

        let mut changes = Vec::new();
        for ((id, member), share) in members.into_iter().zip(shares) {
            let partition = |(topic, index): (usize, usize)| PartitionId {
                topic: topics[topic].id,
                index: index as i32,
            };
            let target: BTreeSet<PartitionId> = share.into_iter().map(partition).collect();
            if target != member.target {
                changes.push((id.clone(), target));
            }
        }
        for (id, target) in changes {
            self.store_target(&id, target, step);
        }
        self.target_epoch = self.epoch;
        self.target_ms = step.output.unix_ms;
        self.store_target_epoch(step);
    }

    /// `topics` are in the order of their names.
    fn problem(&self, members: &[(&Name, &Member)], topics: &[&Topic]) -> Problem {
        let by_name = |name: &Name| topics.binary_search_by(|topic| topic.name.cmp(name)).ok();
        let by_id: BTreeMap<_, usize> = topics.iter().map(|topic| topic.id).zip(0..).collect();
        let mut cohorts = BTreeMap::new();
        let mut previous = Vec::new();
        for (number, (_, member)) in members.iter().enumerate() {
            let profile = &member.profile;
            let cohort = cohorts.entry((&profile.pattern, &profile.topics));
            let cohort = cohort.or_insert_with(|| {
                let matched = self.subscriptions.matched_by(profile).into_iter().flatten();
                let names = profile.topics.iter().chain(matched);
                let topics: BTreeSet<usize> = names.filter_map(by_name).collect();
                Cohort {
                    members: Vec::new(),
                    topics: topics.into_iter().collect(),
                }
            });
            cohort.members.push(number);
            let slot = |old: &PartitionId| Some((*by_id.get(&old.topic)?, old.index as usize));
            previous.push(member.target.iter().filter_map(slot).collect());
        }
        Problem {
            partitions: topics.iter().map(|topic| topic.partitions.len()).collect(),
            cohorts: cohorts.into_values().collect(),
            previous,
        }
    }
}
