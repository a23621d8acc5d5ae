//! What each action does to a transactional id in each state.

use kafka_protocol::ResponseError as Code;

use super::entry::{Entry, LAST_EPOCH, Name, State};
use super::message::Action;
use crate::state_machine::record::Producer;

/// Means that the action must wait for markers, and then be tried again.
pub(super) const BUSY: Code = Code::ConcurrentTransactions;

/// An entry while actions are applied to it, within one call of the coordinator.
pub(super) struct Step<'a> {
    pub entry: &'a mut Entry,
    pub now_ms: i64,
    /// Whether the entry must be written.
    pub is_changed: bool,
}

impl Step<'_> {
    /// Applies an action, and returns the producer id and epoch to use from now on.
    pub fn act(&mut self, action: &Action) -> Result<Producer, Code> {
        match *action {
            Action::Init {
                timeout_ms,
                resuming,
                spare_id,
            } => self.init(timeout_ms, resuming, spare_id),
            Action::Add {
                producer,
                ref partitions,
            } => self.add(producer, partitions),
            Action::Verify {
                producer,
                partition: (ref topic, index),
            } => {
                self.check_holder(producer)?;
                let is_included = self.entry.includes(topic, index);
                (is_included.then_some(producer)).ok_or(Code::TransactionAbortable)
            }
            Action::End {
                producer,
                commit,
                bumps: false,
                ..
            } => self.end(producer, commit),
            Action::End {
                producer,
                commit,
                spare_id,
                ..
            } => self.end_and_bump(producer, commit, spare_id),
        }
    }

    /// Changes the entry, given the time.
    pub fn change(&mut self, change: impl FnOnce(&mut Entry, i64)) {
        change(self.entry, self.now_ms);
        self.is_changed = true;
    }

    fn check_holder(&self, producer: Producer) -> Result<(), Code> {
        if producer.id != self.entry.producer.id {
            Err(Code::InvalidProducerIdMapping)
        } else if producer.epoch != self.entry.producer.epoch || producer.epoch > LAST_EPOCH {
            Err(Code::ProducerFenced)
        } else {
            Ok(())
        }
    }

    fn init(
        &mut self,
        timeout_ms: i32,
        resuming: Option<Producer>,
        spare_id: i64,
    ) -> Result<Producer, Code> {
        let holder = self.entry.producer;
        let state = self.entry.state;
        let is_retry =
            resuming.is_some() && resuming == self.entry.former && state != State::Ongoing;
        if !is_retry && resuming.is_some_and(|producer| producer != holder) {
            return Err(Code::ProducerFenced);
        }
        match state {
            State::Prepared { .. } => Err(BUSY),
            State::Ongoing => {
                self.change(|entry, now_ms| {
                    entry.decide(false, true, now_ms);
                    entry.former = resuming;
                });
                Err(BUSY)
            }
            // The producer is resuming from before the transaction whose end raised its epoch.
            State::Complete { .. } if is_retry && self.entry.bumped => {
                let producer = self.successor(Some(spare_id))?;
                self.change(|entry, now_ms| {
                    *entry = Entry::new(producer, timeout_ms, now_ms);
                    entry.former = resuming;
                });
                Ok(producer)
            }
            _ if is_retry => self.successor(Some(spare_id)),
            _ => {
                let (id, epoch) = match holder.epoch {
                    ..LAST_EPOCH => (holder.id, holder.epoch + 1),
                    _ => (spare_id, 0),
                };
                self.change(|entry, now_ms| {
                    *entry = Entry::new(Producer { id, epoch }, timeout_ms, now_ms);
                    entry.former = resuming;
                });
                Ok(self.entry.producer)
            }
        }
    }

    fn add(&mut self, producer: Producer, partitions: &[(Name, i32)]) -> Result<Producer, Code> {
        self.check_holder(producer)?;
        if let State::Prepared { .. } = self.entry.state {
            return Err(BUSY);
        }
        let is_open = self.entry.state == State::Ongoing;
        let mut wanted = partitions.iter();
        if !is_open || !wanted.all(|(topic, index)| self.entry.includes(topic, *index)) {
            self.change(|entry, now_ms| entry.add(partitions, now_ms));
        }
        Ok(producer)
    }

    /// Ends a transaction without an epoch bump. Many transactions then share an epoch, so only the
    /// state tells a retry from a new request.
    fn end(&mut self, producer: Producer, commit: bool) -> Result<Producer, Code> {
        self.check_holder(producer)?;
        match self.entry.state {
            State::Ongoing => self.change(|entry, now_ms| entry.decide(commit, false, now_ms)),
            State::Prepared { commit: decided } | State::Complete { commit: decided }
                if decided == commit => {}
            _ => return Err(Code::InvalidTxnState),
        }
        Ok(producer)
    }

    fn end_and_bump(
        &mut self,
        producer: Producer,
        commit: bool,
        spare_id: Option<i64>,
    ) -> Result<Producer, Code> {
        let is_retry = self.entry.former == Some(producer);
        if !is_retry {
            self.check_holder(producer)?;
        }
        match (self.entry.state, is_retry) {
            (State::Empty | State::Ongoing, true) => return Err(Code::ProducerFenced),
            (State::Prepared { commit: decided } | State::Complete { commit: decided }, true) => {
                if decided != commit {
                    return Err(Code::InvalidTxnState);
                }
            }
            (State::Prepared { .. }, false) => return Err(BUSY),
            // A producer that aborts may not know whether any of its batches got through.
            (State::Empty | State::Complete { .. }, false) if commit => {
                return Err(Code::InvalidTxnState);
            }
            (_, false) => self.change(|entry, now_ms| entry.decide(commit, true, now_ms)),
        }
        self.successor(spare_id)
    }

    /// The producer id and epoch after a bump. If the bump used up the epochs, the producer takes
    /// the spare id, once the markers of its old id are written.
    fn successor(&mut self, spare_id: Option<i64>) -> Result<Producer, Code> {
        if self.entry.producer.epoch > LAST_EPOCH {
            if let State::Prepared { .. } = self.entry.state {
                return Err(BUSY);
            }
            let id = spare_id.ok_or(Code::CoordinatorLoadInProgress)?;
            self.change(|entry, _| entry.producer = Producer { id, epoch: 0 });
        }
        Ok(self.entry.producer)
    }
}
