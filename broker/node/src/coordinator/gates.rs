//! A partition leader's checks on what transactions bring to it, with a gate for each producer.
//!
//! A batch that no marker will follow would hold the last stable offset back for ever. So the first
//! batch of a transaction waits at the gate, with those behind it, while its coordinator is asked.
//! A yes counts only if nothing could have ended the transaction since: no marker has come, the
//! leader epoch is the same, and no later coordinator has written here.
//!
//! A late copy of a marker would end the producer's next transaction. So a marker is for one leader
//! epoch, and within that is dropped unless its call is later than the last from its coordinator.
//!
//! A crash loses the gates and ends the leader epoch, so it loses nothing that still matters.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use penstock_coordinator::state_machine::{Producer, partition_for};
use penstock_coordinator::transaction::TRANSACTIONS_TOPIC;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::Marker;
use penstock_engine::{AppendError, ProducerError, ProducerState};
use penstock_metadata::PartitionId;
use rustc_hash::FxHashMap;

use super::calls::{Calls, Mark, Question};
use crate::failure::Failure;
use crate::partition::Partition;

/// A gate that has been idle for this long is forgotten. No note is on its way for as long.
const IDLE: Duration = Duration::from_mins(15);

/// The transaction that a write says it is in.
#[derive(Clone, Debug)]
pub struct Claim {
    pub transactional_id: Arc<str>,
    pub producer: Producer,
    /// Whether the write itself adds the partition to the transaction.
    pub adds: bool,
}

/// Must append before it returns, if it is let in.
type Enter = Box<dyn FnOnce(Result<(), Failure>)>;

/// What to do with a coordinator's marker.
pub(super) enum Passage {
    Write,
    /// The producer has moved on to a later epoch, and all before that has ended.
    Needless,
    /// Nobody waits for the answer any more.
    Outdated,
}

struct Entrant {
    claim: Claim,
    sequence: Option<i32>,
    enter: Enter,
}

#[derive(Default)]
struct Gate {
    /// While it isn't empty, the coordinator is being asked about the first.
    queue: Vec<Entrant>,
    /// Whether a marker that may have ended that transaction has come since.
    is_overtaken: bool,
    /// The coordinator epoch and serial of the latest marker.
    last_mark: Option<(i32, u64)>,
    used: Duration,
}

pub(super) struct Gates<D: Disk> {
    calls: Rc<Calls<D>>,
    patience: Duration,
    gates: RefCell<FxHashMap<(PartitionId, i64), Gate>>,
    swept: Cell<Duration>,
}

impl<D: Disk + Clock> Gates<D> {
    pub fn new(calls: Rc<Calls<D>>, patience: Duration) -> Gates<D> {
        Gates {
            calls,
            patience,
            gates: RefCell::default(),
            swept: Cell::default(),
        }
    }

    /// Calls `enter` when the write may be appended, or can't be. A producer's writes keep their
    /// order.
    pub fn admit(
        self: &Rc<Self>,
        (id, partition): (PartitionId, Rc<Partition<D>>),
        claim: Claim,
        sequence: Option<i32>,
        enter: Enter,
    ) {
        let producer = claim.producer;
        let is_open = |known: ProducerState| {
            known.epoch == producer.epoch && known.transaction_start.is_some()
        };
        let is_queued = (self.gates.borrow().get(&(id, producer.id)))
            .is_some_and(|gate| !gate.queue.is_empty());
        if !is_queued && known(&partition, producer.id).is_some_and(is_open) {
            return enter(Ok(()));
        }
        let entrant = Entrant {
            claim,
            sequence,
            enter,
        };
        self.with_gate(id, producer.id, |gate| gate.queue.push(entrant));
        if !is_queued {
            let work = self.clone().work(id, partition, producer.id);
            self.calls.env.spawn(work);
        }
    }

    pub fn check_mark(
        &self,
        (id, partition): (PartitionId, &Partition<D>),
        mark: &Mark,
        serial: u64,
    ) -> Result<Passage, Failure> {
        let (producer, call) = (mark.producer, (mark.coordinator_epoch, serial));
        let log = partition.open_log().ok_or(Failure::NotLeader)?;
        if let Some(known) = log.producer(producer.id) {
            if mark.coordinator_epoch < known.coordinator_epoch {
                return Err(Failure::Transaction(Code::TransactionCoordinatorFenced));
            } else if producer.epoch < known.epoch {
                let is_settled = known.last_marker < Some(partition.high_watermark());
                return (is_settled.then_some(Passage::Needless)).ok_or(Failure::Unsettled);
            }
        }
        Ok(self.with_gate(id, producer.id, |gate| {
            if gate.last_mark >= Some(call) {
                return Passage::Outdated;
            }
            gate.last_mark = Some(call);
            // The usual case: the next transaction has begun, at the epoch that this marker brings.
            let is_next = |first: &Entrant| mark.bumps && first.claim.producer == producer;
            gate.is_overtaken |= !gate.queue.first().is_some_and(is_next);
            Passage::Write
        }))
    }

    /// The marker for an operator's abort, unless the producer has never written here. It keeps
    /// the coordinator epoch that the log has, so that a mistake can't fence the coordinator.
    pub fn check_abort(
        &self,
        (id, partition): (PartitionId, &Partition<D>),
        producer: Producer,
        coordinator_epoch: i32,
    ) -> Result<Option<Marker>, Failure> {
        let log = partition.open_log().ok_or(Failure::NotLeader)?;
        let Some(known) = log.producer(producer.id) else {
            return Ok(None);
        };
        if producer.epoch != known.epoch {
            return Err(Failure::Transaction(Code::InvalidProducerEpoch));
        } else if (0..known.coordinator_epoch).contains(&coordinator_epoch) {
            return Err(Failure::Transaction(Code::TransactionCoordinatorFenced));
        }
        self.with_gate(id, producer.id, |gate| gate.is_overtaken = true);
        Ok(Some(Marker {
            commit: false,
            coordinator_epoch: known.coordinator_epoch,
        }))
    }

    fn with_gate<T>(&self, id: PartitionId, producer: i64, act: impl FnOnce(&mut Gate) -> T) -> T {
        let (mut gates, now) = (self.gates.borrow_mut(), self.calls.env.disk().now());
        if now > self.swept.get() + IDLE {
            self.swept.set(now);
            gates.retain(|_, gate| !gate.queue.is_empty() || now < gate.used + IDLE);
        }
        let gate = gates.entry((id, producer)).or_default();
        gate.used = now;
        act(gate)
    }

    /// Empties a gate's queue.
    async fn work(self: Rc<Self>, id: PartitionId, partition: Rc<Partition<D>>, producer: i64) {
        let first = |gate: &mut Gate| Some(gate.queue.first()?.claim.clone());
        while let Some(claim) = self.with_gate(id, producer, first) {
            let earlier = self.with_gate(id, producer, |gate| gate.queue.len());
            let verdict = self.verify(id, &partition, &claim).await;
            let judged: Vec<_> = self.with_gate(id, producer, |gate| {
                let is_covered = |it: &&Entrant| it.claim.producer == claim.producer;
                let mut covered = gate.queue.iter().take_while(is_covered).count();
                if matches!(verdict, Err(Failure::Transaction(_))) {
                    // Those that came since may be of a transaction that began after the refusal.
                    covered = covered.min(earlier);
                }
                gate.queue.drain(..covered).collect()
            });
            for entrant in judged {
                let is_known = known(&partition, producer).is_some();
                let verdict = verdict.clone().and(entrant.check_order(is_known));
                (entrant.enter)(verdict);
            }
        }
        // Any client can name any producer, so a gate that holds nothing isn't kept.
        let is_blank = |gate: &mut Gate| gate.last_mark.is_none();
        if self.with_gate(id, producer, is_blank) {
            self.gates.borrow_mut().remove(&(id, producer));
        }
    }

    /// A yes holds until the caller next waits.
    async fn verify(
        &self,
        id: PartitionId,
        partition: &Partition<D>,
        claim: &Claim,
    ) -> Result<(), Failure> {
        let producer = claim.producer;
        let check_epoch = || match known(partition, producer.id) {
            Some(known) if producer.epoch < known.epoch => {
                Err(producer_error(ProducerError::StaleEpoch {
                    id: producer.id,
                    sent: producer.epoch,
                    current: known.epoch,
                }))
            }
            known => Ok(known),
        };
        loop {
            let log = partition.log(-1).await?;
            let leader_epoch = partition.leader_epoch();
            check_epoch()?;
            self.with_gate(id, producer.id, |gate| gate.is_overtaken = false);
            let coordinator_epoch = self.ask(id, claim).await?;
            let is_same_log = partition.open_log().is_some_and(|it| Rc::ptr_eq(&it, &log));
            if !is_same_log || partition.leader_epoch() != leader_epoch {
                return Err(Failure::NotLeader);
            } else if check_epoch()?.is_some_and(|it| coordinator_epoch < it.coordinator_epoch) {
                return Err(Failure::Unverified);
            } else if !self.with_gate(id, producer.id, |gate| gate.is_overtaken) {
                return Ok(());
            }
        }
    }

    async fn ask(&self, id: PartitionId, claim: &Claim) -> Result<i32, Failure> {
        const REFUSALS: [Code; 3] = [
            Code::InvalidProducerIdMapping,
            Code::TransactionAbortable,
            Code::InvalidRequest,
        ];
        let image = self.calls.env.image();
        let question = Question::Join {
            transactional_id: claim.transactional_id.to_string(),
            producer: claim.producer,
            partition: id,
            adds: claim.adds,
        };
        let states = image.topic(TRANSACTIONS_TOPIC).ok_or(Failure::Unverified)?;
        let coordinator = PartitionId {
            topic: states.id,
            index: partition_for(&claim.transactional_id, states.partitions.len()),
        };
        drop(image);
        let answer = self.calls.ask(coordinator, question, self.patience * 3);
        answer
            .await
            .map_err(|code| match Code::try_from_code(code) {
                Some(Code::ProducerFenced) => Failure::Transaction(Code::InvalidProducerEpoch),
                Some(code) if REFUSALS.contains(&code) => Failure::Transaction(code),
                _ => Failure::Unverified,
            })
    }
}

impl Entrant {
    /// A producer whose writes add their partitions starts each transaction at sequence 0.
    fn check_order(&self, is_known: bool) -> Result<(), Failure> {
        match self.sequence {
            Some(sent) if self.claim.adds && !is_known && sent != 0 => {
                Err(producer_error(ProducerError::OutOfOrder {
                    id: self.claim.producer.id,
                    sent,
                    expected: 0,
                }))
            }
            _ => Ok(()),
        }
    }
}

fn known<D: Disk + Clock>(partition: &Partition<D>, producer: i64) -> Option<ProducerState> {
    partition.open_log()?.producer(producer)
}

fn producer_error(error: ProducerError) -> Failure {
    Failure::Append(AppendError::Producer(error))
}
