//! A shard's coordinators and its verifier, and the writes that go through them.

use std::rc::Rc;

use penstock_config::Config;
use penstock_coordinator::group::{self, OFFSETS_TOPIC};
use penstock_coordinator::state_machine::{Producer, StateMachine};
use penstock_coordinator::transaction::{self, TransactionSettings};
use penstock_engine::disk::Clock;
use penstock_engine::format::{Batch, Marker};
use penstock_metadata::{Image, PartitionId};

use super::calls::{Calls, PeerTransport};
use super::context::Respond;
use super::markers;
use super::runtime::CoordinatorRuntime;
use super::verifier::{ClaimedTransaction, TransactionVerifier};
use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::partition::{Acknowledge, Acks, Replicas, Sequence, SharedState};

pub struct Coordinators<E: Env> {
    pub groups: Rc<CoordinatorRuntime<group::Coordinator, E>>,
    pub transactions: CoordinatorRuntime<transaction::Coordinator, E>,
    settings: TransactionSettings,
    pub(super) verifier: Rc<TransactionVerifier<E>>,
    pub(super) calls: Rc<Calls<E>>,
}

impl<E: Env> Coordinators<E> {
    /// `seed` makes member ids differ from those of any other cluster.
    pub fn new(
        shared: &Rc<SharedState<E>>,
        shard: ShardId,
        peer_transport: Box<dyn PeerTransport>,
        config: &Config,
        seed: u64,
    ) -> Coordinators<E> {
        let settings = config.transactions.clone();
        let timeout = config.transactions.patience;
        let calls = Rc::new(Calls::new(shared.clone(), shard, peer_transport));
        let marker_calls = calls.clone();
        let deliver = move |decision, handle| {
            let delivery = markers::deliver(marker_calls.clone(), decision, handle, timeout);
            marker_calls.shared.spawn(delivery);
        };
        let groups = CoordinatorRuntime::new(
            config.groups.clone(),
            seed,
            Rc::new(|never, _| match never {}),
        );
        Coordinators {
            groups: Rc::new(groups),
            transactions: CoordinatorRuntime::new(settings.clone(), seed, Rc::new(deliver)),
            verifier: Rc::new(TransactionVerifier::new(calls.clone(), timeout)),
            settings,
            calls,
        }
    }

    /// Follows the leaderships in `image`, which `partitions` must just have adopted.
    pub fn update(&self, partitions: &Replicas<E>, image: &Image) {
        self.groups.update(partitions, image);
        self.transactions.update(partitions, image);
        self.calls.image_changed(image);
    }

    /// Sends every waiting client to look for its coordinator again.
    pub fn resign(&self) {
        self.groups.resign();
        self.transactions.resign();
    }

    /// Appends a validated batch if its producer's transaction is open on the partition.
    pub fn append(
        &self,
        partitions: &Replicas<E>,
        id: PartitionId,
        claim: ClaimedTransaction,
        batch: Batch,
        acks: Acks,
        acknowledge: Acknowledge,
    ) {
        let partition = match partitions.get(id) {
            Ok(partition) => partition,
            Err(failure) => return acknowledge(Err(failure)),
        };
        let target = partition.clone();
        let sequence = Some(batch.base_sequence());
        let on_verified = Box::new(move |verdict| match verdict {
            Ok(()) => target.append(batch, acks, acknowledge),
            Err(failure) => acknowledge(Err(target.refuse_batch(Sequence::of(&batch), failure))),
        });
        self.verifier
            .admit(id, partition, claim, sequence, on_verified);
    }

    /// Passes a group's coordinator a commit of offsets, if its transaction is open there.
    pub fn commit_offsets(
        &self,
        partitions: &Replicas<E>,
        id: PartitionId,
        claim: ClaimedTransaction,
        request: group::ClientRequest,
        respond: Respond<group::Response>,
    ) {
        let groups = self.groups.clone();
        let on_verified = move |verdict: Result<(), Failure>| {
            let failure = match verdict {
                Ok(()) => return groups.submit(id, request, respond),
                Err(Failure::Unverified) => Failure::CoordinatorLoading,
                Err(refusal @ (Failure::Transaction(_) | Failure::Append(_))) => refusal,
                Err(_) => Failure::NotCoordinator,
            };
            respond(group::Coordinator::failure(&request, failure.code()));
        };
        match partitions.get(id) {
            Ok(partition) => self
                .verifier
                .admit(id, partition, claim, None, Box::new(on_verified)),
            Err(failure) => on_verified(Err(failure)),
        }
    }

    /// Aborts a transaction in one partition on an operator's word, whatever its coordinator says.
    pub fn abort(
        &self,
        partitions: &Replicas<E>,
        id: PartitionId,
        producer: Producer,
        coordinator_epoch: i32,
        respond: Respond<i16>,
    ) {
        let checked = partitions.get(id).and_then(|partition| {
            self.verifier
                .check_abort(id, &partition, producer, coordinator_epoch)
        });
        match checked {
            Ok(Some(marker)) => self.write_marker(partitions, id, producer, marker, respond),
            Ok(None) => respond(0),
            Err(failure) => respond(failure.code()),
        }
    }

    /// Responds with 0 once the marker is committed.
    pub(super) fn write_marker(
        &self,
        partitions: &Replicas<E>,
        id: PartitionId,
        producer: Producer,
        marker: Marker,
        respond: Respond<i16>,
    ) {
        let shared = &partitions.shared;
        let image = shared.image();
        if (image.topic(OFFSETS_TOPIC)).is_some_and(|topic| topic.id == id.topic) {
            let request = group::ClientRequest {
                client: group::Client::default(),
                version: 0,
                request: group::Request::Mark(producer, marker),
            };
            let respond = Box::new(move |response| match response {
                group::Response::Marked(code) => respond(code),
                _ => unreachable!("a marker is answered as one"),
            });
            return self.groups.submit(id, request, respond);
        }
        let now_ms = shared.disk().unix_ms();
        let batch = Batch::from_marker(producer.id, producer.epoch, marker, now_ms);
        let timeout = self.settings.write_timeout();
        let acknowledge: Acknowledge =
            Box::new(|outcome| respond(outcome.err().map_or(0, |failure| failure.code())));
        match partitions.get(id) {
            Ok(partition) => partition.append(batch, Acks::All { timeout }, acknowledge),
            Err(failure) => acknowledge(Err(failure)),
        }
    }
}
