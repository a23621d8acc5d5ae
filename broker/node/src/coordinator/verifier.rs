//! Transaction verification: a partition leader's checks on transactional batches and on markers.
//!
//! A batch that no marker will follow would hold the last stable offset back for ever. So the first
//! batch of a transaction waits, with the producer's later batches, while its coordinator is asked.
//! A yes counts only if nothing could have ended the transaction since: no marker has come, the
//! leader epoch is the same, and no later coordinator has written here.
//!
//! A late copy of a marker would end the producer's next transaction. So a marker is for one leader
//! epoch, and within that is dropped unless its call is later than the last from its coordinator.
//!
//! All this state is in memory. A crash also ends the leader epoch, so it loses nothing that still
//! matters.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use penstock_coordinator::state_machine::{Producer, partition_for};
use penstock_coordinator::transaction::TRANSACTIONS_TOPIC;
use penstock_engine::disk::Clock;
use penstock_engine::format::Marker;
use penstock_engine::{AppendError, ProducerError, ProducerState};
use penstock_metadata::PartitionId;
use rustc_hash::FxHashMap;

use super::calls::Calls;
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replica;
use crate::peer_message::{CallRequest, CallResponse, VerifyPartition, WriteMarker};

/// A producer's entry is forgotten when it has been idle for this long. No message is on its way
/// for as long.
const FORGET_AFTER: Duration = Duration::from_mins(15);

/// The transaction that a write says it is in.
#[derive(Clone, Debug)]
pub struct ClaimedTransaction {
    pub transactional_id: Arc<str>,
    pub producer: Producer,
    /// Whether the write itself adds the partition to the transaction.
    pub adds: bool,
}

/// Is told whether a write may go ahead. If it may, this must append it before returning.
type OnVerified = Box<dyn FnOnce(Result<(), Failure>)>;

/// What to do with a coordinator's marker.
pub(super) enum MarkerVerdict {
    Write,
    /// The producer has moved on to a later epoch, and all before that has ended.
    Needless,
    /// Nobody waits for the answer any more.
    Outdated,
}

struct PendingWrite {
    claim: ClaimedTransaction,
    sequence: Option<i32>,
    on_verified: OnVerified,
}

/// Orders the calls that bring a producer's markers, so the order of the fields counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MarkerCall {
    coordinator_epoch: i32,
    serial: u64,
}

/// What is known of one producer in one partition.
#[derive(Default)]
struct ProducerEntry {
    /// While the queue isn't empty, the coordinator is being asked about its first write.
    queue: Vec<PendingWrite>,
    /// Whether a marker that may have ended that transaction has come since.
    is_overtaken: bool,
    last_marker_call: Option<MarkerCall>,
    used_at: Duration,
}

pub(super) struct TransactionVerifier<E: Env> {
    calls: Rc<Calls<E>>,
    timeout: Duration,
    /// Keyed by partition and producer id.
    entries: RefCell<FxHashMap<(PartitionId, i64), ProducerEntry>>,
    swept_at: Cell<Duration>,
}

impl<E: Env> TransactionVerifier<E> {
    pub fn new(calls: Rc<Calls<E>>, timeout: Duration) -> TransactionVerifier<E> {
        TransactionVerifier {
            calls,
            timeout,
            entries: RefCell::default(),
            swept_at: Cell::default(),
        }
    }

    /// Calls `on_verified` when the write may be appended, or can't be. A producer's writes keep
    /// their order.
    pub fn admit(
        self: &Rc<Self>,
        id: PartitionId,
        partition: Rc<Replica<E>>,
        claim: ClaimedTransaction,
        sequence: Option<i32>,
        on_verified: OnVerified,
    ) {
        let producer = claim.producer;
        let is_open = |known: ProducerState| {
            known.epoch == producer.epoch && known.transaction_start.is_some()
        };
        let is_queued = (self.entries.borrow().get(&(id, producer.id)))
            .is_some_and(|entry| !entry.queue.is_empty());
        if !is_queued && producer_state(&partition, producer.id).is_some_and(is_open) {
            return on_verified(Ok(()));
        }
        let write = PendingWrite {
            claim,
            sequence,
            on_verified,
        };
        self.with_entry(id, producer.id, |entry| entry.queue.push(write));
        if !is_queued {
            let work = self.clone().drain_queue(id, partition, producer.id);
            self.calls.shared.spawn(work);
        }
    }

    /// Decides what to do with a coordinator's marker, which came in the call numbered `serial`.
    pub fn check_marker(
        &self,
        id: PartitionId,
        partition: &Replica<E>,
        marker: &WriteMarker,
        serial: u64,
    ) -> Result<MarkerVerdict, Failure> {
        let producer = marker.producer;
        let call = MarkerCall {
            coordinator_epoch: marker.coordinator_epoch,
            serial,
        };
        let log = partition.open_log().ok_or(Failure::NotLeader)?;
        if let Some(known) = log.producer(producer.id) {
            if marker.coordinator_epoch < known.coordinator_epoch {
                return Err(Failure::Transaction(Code::TransactionCoordinatorFenced));
            } else if producer.epoch < known.epoch {
                let is_settled = known.last_marker < Some(partition.high_watermark());
                return (is_settled.then_some(MarkerVerdict::Needless)).ok_or(Failure::Unsettled);
            }
        }
        Ok(self.with_entry(id, producer.id, |entry| {
            if entry.last_marker_call >= Some(call) {
                return MarkerVerdict::Outdated;
            }
            entry.last_marker_call = Some(call);
            // The usual case: the next transaction has begun, at the epoch that this marker brings.
            let is_next = |first: &PendingWrite| marker.bumps && first.claim.producer == producer;
            entry.is_overtaken |= !entry.queue.first().is_some_and(is_next);
            MarkerVerdict::Write
        }))
    }

    /// The marker for an operator's abort, unless the producer has never written here. It keeps
    /// the coordinator epoch that the log has, so that a mistake can't fence the coordinator.
    pub fn check_abort(
        &self,
        id: PartitionId,
        partition: &Replica<E>,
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
        self.with_entry(id, producer.id, |entry| entry.is_overtaken = true);
        Ok(Some(Marker {
            commit: false,
            coordinator_epoch: known.coordinator_epoch,
        }))
    }

    fn with_entry<T>(
        &self,
        id: PartitionId,
        producer: i64,
        act: impl FnOnce(&mut ProducerEntry) -> T,
    ) -> T {
        let mut entries = self.entries.borrow_mut();
        let now = self.calls.shared.disk().now();
        if now > self.swept_at.get() + FORGET_AFTER {
            self.swept_at.set(now);
            entries
                .retain(|_, entry| !entry.queue.is_empty() || now < entry.used_at + FORGET_AFTER);
        }
        let entry = entries.entry((id, producer)).or_default();
        entry.used_at = now;
        act(entry)
    }

    /// Verifies a producer's queued writes in order, until none is left.
    async fn drain_queue(
        self: Rc<Self>,
        id: PartitionId,
        partition: Rc<Replica<E>>,
        producer: i64,
    ) {
        let first = |entry: &mut ProducerEntry| Some(entry.queue.first()?.claim.clone());
        while let Some(claim) = self.with_entry(id, producer, first) {
            let queued_before = self.with_entry(id, producer, |entry| entry.queue.len());
            let verdict = self.verify(id, &partition, &claim).await;
            let decided: Vec<_> = self.with_entry(id, producer, |entry| {
                let is_covered = |it: &&PendingWrite| it.claim.producer == claim.producer;
                let mut covered = entry.queue.iter().take_while(is_covered).count();
                if matches!(verdict, Err(Failure::Transaction(_))) {
                    // Writes that came since may be of a transaction that began after the refusal.
                    covered = covered.min(queued_before);
                }
                entry.queue.drain(..covered).collect()
            });
            for write in decided {
                let is_known = producer_state(&partition, producer).is_some();
                let verdict = verdict.clone().and(write.check_order(is_known));
                (write.on_verified)(verdict);
            }
        }
        // Any client can name any producer, so an entry that holds nothing isn't kept.
        let is_blank = |entry: &mut ProducerEntry| entry.last_marker_call.is_none();
        if self.with_entry(id, producer, is_blank) {
            self.entries.borrow_mut().remove(&(id, producer));
        }
    }

    /// Checks that the partition is in the transaction. A yes holds only until the caller next
    /// awaits.
    async fn verify(
        &self,
        id: PartitionId,
        partition: &Replica<E>,
        claim: &ClaimedTransaction,
    ) -> Result<(), Failure> {
        let producer = claim.producer;
        let check_epoch = || match producer_state(partition, producer.id) {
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
            self.with_entry(id, producer.id, |entry| entry.is_overtaken = false);
            let coordinator_epoch = self.ask_coordinator(id, claim).await?;
            let is_same_log = partition.open_log().is_some_and(|it| Rc::ptr_eq(&it, &log));
            if !is_same_log || partition.leader_epoch() != leader_epoch {
                return Err(Failure::NotLeader);
            } else if check_epoch()?.is_some_and(|it| coordinator_epoch < it.coordinator_epoch) {
                return Err(Failure::Unverified);
            } else if !self.with_entry(id, producer.id, |entry| entry.is_overtaken) {
                return Ok(());
            }
        }
    }

    /// Gives the coordinator's epoch if it has the partition in the transaction.
    async fn ask_coordinator(
        &self,
        id: PartitionId,
        claim: &ClaimedTransaction,
    ) -> Result<i32, Failure> {
        const REFUSALS: [Code; 3] = [
            Code::InvalidProducerIdMapping,
            Code::TransactionAbortable,
            Code::InvalidRequest,
        ];
        let image = self.calls.shared.image();
        let request = CallRequest::VerifyPartition(VerifyPartition {
            transactional_id: claim.transactional_id.to_string(),
            producer: claim.producer,
            partition: id,
            adds: claim.adds,
        });
        let state_topic = image.topic(TRANSACTIONS_TOPIC).ok_or(Failure::Unverified)?;
        let coordinator = PartitionId {
            topic: state_topic.id,
            index: partition_for(&claim.transactional_id, state_topic.partitions.len()),
        };
        drop(image);
        let code = match self
            .calls
            .call(coordinator, request, self.timeout * 3)
            .await
        {
            CallResponse::Done { coordinator_epoch } => return Ok(coordinator_epoch),
            CallResponse::Failed { code } => code,
        };
        Err(match Code::try_from_code(code) {
            Some(Code::ProducerFenced) => Failure::Transaction(Code::InvalidProducerEpoch),
            Some(code) if REFUSALS.contains(&code) => Failure::Transaction(code),
            _ => Failure::Unverified,
        })
    }
}

impl PendingWrite {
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

fn producer_state<E: Env>(partition: &Replica<E>, producer: i64) -> Option<ProducerState> {
    partition.open_log()?.producer(producer)
}

fn producer_error(error: ProducerError) -> Failure {
    Failure::Append(AppendError::Producer(error))
}
