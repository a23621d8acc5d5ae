//! What a consumer group's members want between them: topics, regular expressions, an assignor.
//!
//! A change costs in proportion to the member that makes it, not to the group.

use std::collections::{BTreeMap, BTreeSet};

use penstock_config::{Assignor, GroupSettings};
use penstock_metadata::Image;
use regex::bytes::RegexBuilder;

use super::member::Profile;
use crate::group::name::Name;
use crate::group::name_counts::NameCounts;

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Subscriptions {
    /// Counts the members that name a topic, and the patterns that match it.
    topics: NameCounts,
    pub(super) patterns: NameCounts,
    /// The topics that each pattern matches.
    pub(super) matches: BTreeMap<Name, BTreeSet<Name>>,
    assignors: NameCounts,
    /// Each of `topics` is in `hashes` or in `unhashed`.
    hashes: BTreeMap<Name, i64>,
    unhashed: BTreeSet<Name>,
    sum: i64,
}

impl Subscriptions {
    pub fn includes(&self, topic: &str) -> bool {
        self.topics.count(topic) > 0
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &Name> {
        self.topics.names()
    }

    pub(super) fn wants(&self, profile: &Profile, topic: &str) -> bool {
        let matched = self.matched_by(profile);
        profile.topics.contains(topic) || matched.is_some_and(|topics| topics.contains(topic))
    }

    pub(super) fn matched_by(&self, profile: &Profile) -> Option<&BTreeSet<Name>> {
        self.matches.get(profile.pattern.as_ref()?)
    }

    /// The assignor that most members ask for. A tie goes to the first in the settings.
    pub fn assignor(&self, settings: &GroupSettings) -> Assignor {
        let offered = settings.consumer_assignors.iter().rev();
        let chosen = offered.max_by_key(|assignor| self.assignors.count(assignor.name()));
        *chosen.expect("the settings name an assignor")
    }

    pub(super) fn add(&mut self, profile: &Profile) {
        self.add_topics(&profile.topics);
        if let Some(pattern) = &profile.pattern {
            self.patterns.add(pattern);
        }
        if let Some(assignor) = &profile.assignor {
            self.assignors.add(assignor);
        }
    }

    pub(super) fn remove(&mut self, profile: &Profile) {
        self.remove_topics(&profile.topics);
        if let Some(pattern) = &profile.pattern {
            self.patterns.remove(pattern);
        }
        if let Some(assignor) = &profile.assignor {
            self.assignors.remove(assignor);
        }
    }

    pub(super) fn set_matches(&mut self, pattern: &str, topics: Option<BTreeSet<Name>>) {
        let old = self.matches.remove(pattern).unwrap_or_default();
        if let Some(topics) = topics {
            self.add_topics(&topics);
            self.matches.insert(pattern.into(), topics);
        }
        self.remove_topics(&old);
    }

    fn add_topics(&mut self, topics: &BTreeSet<Name>) {
        for topic in topics {
            if self.topics.add(topic) {
                self.unhashed.insert(topic.clone());
            }
        }
    }

    fn remove_topics(&mut self, topics: &BTreeSet<Name>) {
        for topic in topics {
            if self.topics.remove(topic) {
                self.unhashed.remove(topic);
                let hash = self.hashes.remove(topic).unwrap_or(0);
                self.sum = self.sum.wrapping_sub(hash);
            }
        }
    }

    /// Makes the next [`Self::hash`] look every topic up again.
    pub(super) fn forget_hashes(&mut self) {
        let hashed = std::mem::take(&mut self.hashes);
        self.unhashed.extend(hashed.into_keys());
        self.sum = 0;
    }

    /// A hash of the id and partition count of each subscribed topic that exists. It is a sum, so
    /// that one topic can be added or removed without visiting the others.
    pub(super) fn hash(&mut self, image: &Image) -> i64 {
        while let Some(name) = self.unhashed.pop_first() {
            let hash = image.topic(&name).map_or(0, |topic| {
                let (high, low) = topic.id.as_u64_pair();
                mix(mix(mix(high) ^ low) ^ topic.partitions.len() as u64) as i64
            });
            self.sum = self.sum.wrapping_add(hash);
            self.hashes.insert(name, hash);
        }
        self.sum
    }
}

/// Scatters a number's bits. The result is stored, so it can't come from a library's hasher.
fn mix(value: u64) -> u64 {
    let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// The topics whose whole name a regular expression matches, or why it is no use.
pub(super) fn matching(pattern: &str, image: &Image) -> Result<BTreeSet<Name>, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let compile = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.size_limit(MAX_COMPILED_BYTES);
        builder.dfa_size_limit(4 * MAX_COMPILED_BYTES);
        // Topic names are ASCII, and a Unicode `\w` alone would take much of the limit.
        let regex = builder.unicode(false).build();
        let regex = regex.or_else(|_| builder.unicode(true).build());
        regex.map_err(|error| {
            let text = error.to_string();
            let reason = text.lines().last().unwrap_or_default();
            let reason = reason.trim_start_matches("error: ").trim_end_matches('.');
            reason.to_owned()
        })
    };
    // Compile the pattern alone first, since `a)(b` would be valid once it is wrapped.
    compile(pattern)?;
    let regex = compile(&format!("^(?:{pattern})$"))?;
    let names = image.topics().map(|topic| &topic.name);
    let matched = names.filter(|name| regex.is_match(name.as_bytes()));
    Ok(matched.cloned().collect())
}
