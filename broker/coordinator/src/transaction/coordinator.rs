//! The coordinator's entry points, its queues of waiting actions, and its deadlines.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use penstock_config::TransactionSettings;
use penstock_engine::LeaderEpoch;

use super::admin;
use super::entry::{Entry, MAX_ID_BYTES, Name, State};
use super::message::{Action, Decision, Request, Response};
use super::record::{self, TRANSACTIONS_TOPIC};
use super::rules::{BUSY, Step};
use crate::state_machine::output::Token;
use crate::state_machine::record::{Producer, RecordError, Stored};
use crate::state_machine::timers::Timers;
use crate::state_machine::{self, StateMachine};

pub(super) type Output<'a> = state_machine::Output<'a, Response, Decision>;

/// The transactional ids of one partition of the transactions topic.
pub struct Coordinator {
    settings: TransactionSettings,
    epoch: i32,
    pub(super) ids: BTreeMap<Name, IdState>,
    timers: Timers<Name>,
}

/// A transactional id in memory: its stored entry, its deadline and its queued actions.
pub(super) struct IdState {
    pub entry: Entry,
    /// When an open transaction times out, or an idle id expires.
    due: Option<Duration>,
    /// In order of arrival.
    waiting: Vec<WaitingAction>,
}

struct WaitingAction {
    token: Token,
    action: Action,
    /// When it stops waiting for markers, and fails.
    until: Duration,
}

impl IdState {
    fn new(entry: Entry) -> IdState {
        IdState {
            entry,
            due: None,
            waiting: Vec::new(),
        }
    }

    /// Sets the id's deadline. The entry's times may come from another broker's clock, so the wait
    /// is clamped to between zero and its limit.
    fn set_due(&mut self, settings: &TransactionSettings, output: &Output) {
        let entry = &self.entry;
        let (since_ms, limit_ms) = match entry.state {
            State::Prepared { .. } => return self.due = None,
            State::Ongoing => (entry.start_ms, entry.timeout_ms.max(0).into()),
            State::Empty | State::Complete { .. } => (entry.update_ms, settings.id_expiration_ms),
        };
        let passed_ms = output.unix_ms.saturating_sub(since_ms).clamp(0, limit_ms);
        self.due = Some(output.now + Duration::from_millis((limit_ms - passed_ms) as u64));
    }

    fn decision(&self, id: &Name, coordinator_epoch: i32) -> Option<Decision> {
        let State::Prepared { commit } = self.entry.state else {
            return None;
        };
        let topics = self.entry.partitions.iter();
        let partitions =
            topics.flat_map(|(topic, indexes)| indexes.iter().map(|index| (topic.clone(), *index)));
        Some(Decision {
            id: id.clone(),
            producer: self.entry.producer,
            commit,
            bumps: self.entry.bumped,
            coordinator_epoch,
            partitions: partitions.collect(),
        })
    }
}

impl StateMachine for Coordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    type Settings = TransactionSettings;
    type Request = Request;
    type Response = Response;
    type Effect = Decision;

    fn create(settings: TransactionSettings, epoch: LeaderEpoch, _: u64) -> Coordinator {
        Coordinator {
            settings,
            epoch: epoch.0,
            ids: BTreeMap::new(),
            timers: Timers::default(),
        }
    }

    fn write_timeout(settings: &TransactionSettings) -> Duration {
        settings.write_timeout()
    }

    fn failure(_: &Request, code: i16) -> Response {
        Response::Failed(code)
    }

    fn restore(&mut self, stored: Stored<'_>) -> Result<(), RecordError> {
        if let Stored::Record { key, value, .. } = stored {
            match record::decode(key, value)? {
                (id, Some(entry)) => self.ids.insert(id, IdState::new(entry)),
                (id, None) => self.ids.remove(&id),
            };
        }
        Ok(())
    }

    fn start(&mut self, output: &mut Output) {
        for (id, id_state) in &mut self.ids {
            id_state.set_due(&self.settings, output);
            output.effects.extend(id_state.decision(id, self.epoch));
            if let Some(due) = id_state.due {
                self.timers.set(id.clone(), due);
            }
        }
    }

    fn handle(&mut self, token: Token, request: Request, output: &mut Output) {
        let response = match request {
            Request::Act(id, action) => match self.accept(token, id, action, output) {
                Ok(()) => return,
                Err(code) => {
                    output.needs_barrier = true;
                    Response::Failed(code.code())
                }
            },
            Request::Describe(id) => match self.ids.get(&id) {
                Some(id_state) => Response::Described(admin::describe(&id_state.entry)),
                None => Response::Failed(Code::TransactionalIdNotFound.code()),
            },
            Request::List(filter) => {
                let entries = self.ids.iter().map(|(id, id_state)| (id, &id_state.entry));
                let shown = entries.filter(|(id, entry)| filter.accepts(id, entry, output.unix_ms));
                Response::Listed(shown.map(|(id, entry)| admin::list(id, entry)).collect())
            }
        };
        output.replies.push((token, response));
    }

    fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    fn tick(&mut self, output: &mut Output) {
        while let Some(id) = self.timers.pop(output.now) {
            self.advance(&id, false, output);
        }
    }

    /// Writes a tombstone for the empty transactional id, which no producer can have.
    fn write_barrier(&mut self, output: &mut Output) {
        output.records.push(record::encode("", None));
    }
}

impl Coordinator {
    /// Completes the transaction whose [`Decision`] has had all its markers committed.
    pub fn marked(&mut self, id: &Name, output: &mut Output) {
        self.advance(id, true, output);
    }

    /// Answers or queues an action, unless it fails at once.
    fn accept(
        &mut self,
        token: Token,
        id: Name,
        action: Action,
        output: &mut Output,
    ) -> Result<(), Code> {
        self.check(&id, &action, output)?;
        let Some(id_state) = self.ids.get_mut(&id) else {
            let producer = self.register(id, &action, output)?;
            output.replies.push((token, done(producer, self.epoch)));
            return Ok(());
        };
        let adds = matches!(action, Action::Add { .. });
        let until = output.now + self.settings.patience;
        id_state.waiting.push(WaitingAction {
            token,
            action,
            until,
        });
        if adds {
            // A produce adds its partitions one by one. Deferring to the next tick lets those that
            // arrive together share a record.
            self.timers.set(id, output.now);
        } else {
            self.advance(&id, false, output);
        }
        Ok(())
    }

    fn check(&self, id: &str, action: &Action, output: &Output) -> Result<(), Code> {
        let exists = |(topic, index): &(Name, i32)| {
            let topic = output.image.topic(topic);
            topic.is_some_and(|topic| (0..topic.partitions.len() as i32).contains(index))
        };
        match action {
            _ if id.is_empty() || id.len() > MAX_ID_BYTES => Err(Code::InvalidRequest),
            Action::Init { timeout_ms, .. }
                if !(1..=self.settings.max_timeout_ms).contains(timeout_ms) =>
            {
                Err(Code::InvalidTransactionTimeout)
            }
            // Only partitions that exist now are added. Any later coordinator has a later image, so
            // it can take a partition that it lacks as deleted.
            Action::Add { partitions, .. } if !partitions.iter().all(exists) => {
                Err(Code::UnknownTopicOrPartition)
            }
            _ => Ok(()),
        }
    }

    fn register(
        &mut self,
        id: Name,
        action: &Action,
        output: &mut Output,
    ) -> Result<Producer, Code> {
        let Action::Init {
            timeout_ms,
            resuming,
            spare_id,
        } = *action
        else {
            return Err(Code::InvalidProducerIdMapping);
        };
        if self.ids.len() >= self.settings.max_ids {
            return Err(Code::PolicyViolation);
        }
        let producer = Producer {
            id: spare_id,
            epoch: 0,
        };
        let mut id_state = IdState::new(Entry::new(producer, timeout_ms, output.unix_ms));
        id_state.entry.former = resuming;
        id_state.set_due(&self.settings, output);
        output
            .records
            .push(record::encode(&id, Some(&id_state.entry)));
        self.ids.insert(id.clone(), id_state);
        self.set_timer(&id);
        Ok(producer)
    }

    /// Does all that can be done for an id now, and writes the outcome as one record.
    fn advance(&mut self, id: &Name, is_marked: bool, output: &mut Output) {
        let Some(id_state) = self.ids.get_mut(id) else {
            return;
        };
        let is_due = id_state.due.is_some_and(|due| due <= output.now);
        let mut step = Step {
            entry: &mut id_state.entry,
            now_ms: output.unix_ms,
            is_changed: false,
        };
        if is_marked {
            step.change(Entry::complete);
        }
        let before = step.entry.state;
        if is_due && before == State::Ongoing {
            tracing::info!(
                transactional_id = &**id,
                "aborting the transaction of {id:?}, which has timed out"
            );
            step.change(|entry, now_ms| entry.decide(false, true, now_ms));
        }
        id_state.waiting.retain(|waiting| {
            let action = &waiting.action;
            let outcome = step.act(action);
            if outcome == Err(BUSY) && output.now < waiting.until {
                return true;
            }
            // A successful Add or Verify needs no barrier, since the partition's leader detects an
            // outdated reply by its coordinator epoch.
            let joins = matches!(action, Action::Add { .. } | Action::Verify { .. });
            output.needs_barrier |= !joins || outcome.is_err();
            let response = match outcome {
                Ok(producer) => done(producer, self.epoch),
                Err(code) => Response::Failed(code.code()),
            };
            output.replies.push((waiting.token, response));
            false
        });

        if step.is_changed {
            output
                .records
                .push(record::encode(id, Some(&id_state.entry)));
            if (before, id_state.entry.state) != (State::Ongoing, State::Ongoing) {
                id_state.set_due(&self.settings, output);
            }
            if !matches!(before, State::Prepared { .. }) {
                output.effects.extend(id_state.decision(id, self.epoch));
            }
        } else if is_due {
            debug_assert!(
                matches!(before, State::Empty | State::Complete { .. }),
                "only an id with no unfinished transaction expires"
            );
            output.records.push(record::encode(id, None));
            self.ids.remove(id);
        }
        self.set_timer(id);
    }

    fn set_timer(&mut self, id: &Name) {
        let deadline = self.ids.get(id).and_then(|id_state| {
            let first = id_state.waiting.first().map(|waiting| waiting.until);
            first.into_iter().chain(id_state.due).min()
        });
        match deadline {
            Some(deadline) => self.timers.set(id.clone(), deadline),
            None => self.timers.clear(id),
        }
    }
}

fn done(producer: Producer, coordinator_epoch: i32) -> Response {
    Response::Done {
        producer,
        coordinator_epoch,
    }
}
