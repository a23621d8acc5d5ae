//! The random choices from which a request is made.
//!
//! A request is made twice from the same choices, once for each broker, so that it can hold the ids
//! that this broker gave out.

use std::cell::RefCell;

use kafka_protocol::messages::{GroupId, ProducerId, TopicName, TransactionalId};
use kafka_protocol::protocol::StrBytes;
use rand::Rng;
use rand::rngs::StdRng;
use uuid::Uuid;

use crate::compare::Ids;
use crate::driver::text;
use crate::site::{DENIED, VISIBLE};

/// Topics `a` and `b` begin with this many.
pub const PARTITIONS: i32 = 2;

pub struct Draw<'a> {
    pub version: i16,
    pub prefix: &'a str,
    pub rng: RefCell<StdRng>,
    /// Given if the request is for Kafka.
    pub ids: Option<&'a Ids>,
    /// What the request's own text doesn't show.
    pub notes: RefCell<String>,
}

impl Draw<'_> {
    pub fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().random_range(0..limit)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn flip(&self) -> bool {
        self.one_in(2)
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn mostly<T: Clone>(&self, usual: T, others: &[T]) -> T {
        match self.one_in(8) {
            true => self.pick(others),
            false => usual,
        }
    }

    pub fn maybe<T>(&self, value: T) -> Option<T> {
        self.flip().then_some(value)
    }

    pub fn note(&self, note: &str) {
        self.notes.borrow_mut().push_str(&format!(" ({note})"));
    }

    /// The value of a field that came with version `first`.
    pub fn since<T: Default>(&self, first: i16, value: T) -> T {
        self.since_or(first, value, T::default())
    }

    pub fn since_or<T>(&self, first: i16, value: T, default: T) -> T {
        if self.version >= first {
            value
        } else {
            default
        }
    }

    pub fn until<T: Default>(&self, last: i16, value: T) -> T {
        self.since_or(last + 1, T::default(), value)
    }

    /// A few entries, and seldom none.
    pub fn some<T>(&self, entry: impl Fn() -> T) -> Vec<T> {
        let count = self.mostly(self.pick(&[1, 1, 2]), &[0, 3]);
        (0..count).map(|_| entry()).collect()
    }

    /// An entry for each of a few keys that differ.
    pub fn each<K: PartialEq, T>(&self, key: impl Fn() -> K, entry: impl FnMut(K) -> T) -> Vec<T> {
        let mut keys = Vec::new();
        for key in self.some(key) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys.into_iter().map(entry).collect()
    }

    pub fn topics<T>(&self, entry: impl FnMut(TopicName) -> T) -> Vec<T> {
        self.each(|| self.topic(), entry)
    }

    /// Never none, since brokers may keep or drop a topic that has no partitions in a reply.
    pub fn partitions<T>(&self, entry: impl FnMut(i32) -> T) -> Vec<T> {
        let indexes = self.pick::<&[i32]>(&[&[0], &[0], &[1], &[0, 1], &[1, 0]]);
        let indexes = self.mostly(indexes, &[&[-1], &[9], &[0, 9]]);
        indexes.iter().copied().map(entry).collect()
    }

    pub fn indexes(&self) -> Vec<i32> {
        self.partitions(|index| index)
    }

    pub fn word(&self, words: &[&str]) -> StrBytes {
        text(self.pick(words))
    }

    /// A name that belongs to this sequence.
    pub fn name(&self, name: &str) -> StrBytes {
        text(&format!("{}{name}", self.prefix))
    }

    /// That name, or else one that is unknown, is empty, or has ACLs against it.
    pub fn name_or_other(&self, name: &str) -> StrBytes {
        let guarded = |start| text(&format!("{start}{}", self.prefix));
        let others = [
            self.name("unknown"),
            text(""),
            guarded(DENIED),
            guarded(VISIBLE),
        ];
        self.mostly(self.name(name), &others)
    }

    pub fn topic(&self) -> TopicName {
        match self.one_in(30) {
            true => self.name("not valid").into(),
            false => self.name_or_other(self.pick(&["a", "a", "b"])).into(),
        }
    }

    pub fn group(&self) -> GroupId {
        self.name_or_other("group").into()
    }

    pub fn transactional_id(&self) -> TransactionalId {
        self.name_or_other("transactor").into()
    }

    /// The id that this broker has for what Penstock calls `id`.
    pub fn own(&self, kind: &str, id: String) -> String {
        let known = self.ids.and_then(|ids| ids.kafkas(kind, &id));
        known.map_or(id, str::to_owned)
    }

    pub fn topic_id(&self, id: Uuid) -> Uuid {
        self.own("topic", id.to_string()).parse().unwrap()
    }

    pub fn producer(&self, id: i64) -> ProducerId {
        ProducerId(self.own("producer", id.to_string()).parse().unwrap())
    }

    pub fn member(&self, id: &str) -> StrBytes {
        text(self.own("member", format!("{id:?}")).trim_matches('"'))
    }
}
