//! Deadlines by key, each set, cleared or taken in logarithmic time.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Timers<K> {
    by_key: BTreeMap<K, Duration>,
    by_time: BTreeSet<(Duration, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Timers {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }
}

impl<K: Clone + Ord> Timers<K> {
    /// Replaces the key's deadline.
    pub fn set(&mut self, key: K, at: Duration) {
        match self.by_key.insert(key.clone(), at) {
            Some(old) if old == at => return,
            Some(old) => drop(self.by_time.remove(&(old, key.clone()))),
            None => {}
        }
        self.by_time.insert((at, key));
        self.assert_invariants();
    }

    pub fn clear<Q: Ord + ?Sized>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
    {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
        self.assert_invariants();
    }

    pub fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// Takes the earliest key, if its deadline has come.
    pub fn pop(&mut self, now: Duration) -> Option<K> {
        self.next().filter(|&at| at <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        self.assert_invariants();
        Some(key)
    }

    fn assert_invariants(&self) {
        assert_eq!(
            self.by_key.len(),
            self.by_time.len(),
            "each key has one deadline"
        );
    }
}
