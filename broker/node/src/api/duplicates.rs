//! Finds the topics, partitions or keys that a request names more than once.

use std::collections::HashSet;
use std::hash::Hash;

/// The keys that occur more than once.
pub(super) fn repeated<K: Clone + Eq + Hash>(keys: impl Iterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.filter(|key| !seen.insert(key.clone())).collect()
}
