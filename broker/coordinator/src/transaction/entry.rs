//! What is stored of one transactional id, and the steps between its states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::state_machine::record::Producer;

/// The highest epoch that a producer is given. The epoch above it is reserved for the markers of
/// the producer's last transaction.
pub const LAST_EPOCH: i16 = i16::MAX - 1;

/// The longest transactional id. It is the key of three records in every transaction.
pub const MAX_ID_BYTES: usize = 1024;

/// A transactional id, or a topic's name.
pub(super) type Name = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Empty,
    Ongoing,
    /// Decided, with markers to write.
    Prepared {
        commit: bool,
    },
    Complete {
        commit: bool,
    },
}

impl State {
    /// Every state with its name, indexed by Kafka's number for the state.
    pub const ALL: [(State, &str); 6] = [
        (State::Empty, "Empty"),
        (State::Ongoing, "Ongoing"),
        (State::Prepared { commit: true }, "PrepareCommit"),
        (State::Prepared { commit: false }, "PrepareAbort"),
        (State::Complete { commit: true }, "CompleteCommit"),
        (State::Complete { commit: false }, "CompleteAbort"),
    ];

    pub fn number(self) -> usize {
        let found = State::ALL.iter().position(|(state, _)| *state == self);
        found.expect("every state is listed")
    }

    pub fn name(self) -> &'static str {
        State::ALL[self.number()].1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub producer: Producer,
    /// The producer id and epoch before the latest epoch bump, whose reply may not have reached the
    /// producer. `None` if that bump fenced the producer in favour of another.
    pub former: Option<Producer>,
    pub timeout_ms: i32,
    pub state: State,
    /// Whether the decision raised the epoch.
    pub bumped: bool,
    pub partitions: BTreeMap<Name, BTreeSet<i32>>,
    pub update_ms: i64,
    /// When the latest transaction began, or −1 if none has since the producer was initialized.
    pub start_ms: i64,
}

impl Entry {
    pub fn new(producer: Producer, timeout_ms: i32, now_ms: i64) -> Entry {
        Entry {
            producer,
            former: None,
            timeout_ms,
            state: State::Empty,
            bumped: false,
            partitions: BTreeMap::new(),
            update_ms: now_ms,
            start_ms: -1,
        }
    }

    pub fn includes(&self, topic: &str, index: i32) -> bool {
        let indexes = self.partitions.get(topic);
        self.state == State::Ongoing && indexes.is_some_and(|indexes| indexes.contains(&index))
    }

    /// Begins a transaction unless one is open.
    pub fn add(&mut self, partitions: &[(Name, i32)], now_ms: i64) {
        if self.state != State::Ongoing {
            self.state = State::Ongoing;
            self.bumped = false;
            self.start_ms = now_ms;
        }
        for (topic, index) in partitions {
            let indexes = self.partitions.entry(topic.clone()).or_default();
            indexes.insert(*index);
        }
        self.update_ms = now_ms;
    }

    pub fn decide(&mut self, commit: bool, bumps: bool, now_ms: i64) {
        if bumps {
            self.former = Some(self.producer);
            self.producer.epoch = self.producer.epoch.saturating_add(1);
        }
        self.state = State::Prepared { commit };
        self.bumped = bumps;
        self.update_ms = now_ms;
        if self.partitions.is_empty() {
            self.complete(now_ms);
        }
    }

    pub fn complete(&mut self, now_ms: i64) {
        if let State::Prepared { commit } = self.state {
            self.state = State::Complete { commit };
            self.update_ms = now_ms;
            self.partitions.clear();
        }
    }
}
