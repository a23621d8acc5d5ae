//! Connects each process's `Env` to the cluster's network, quorum and checks.

use std::future::{pending, ready};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use penstock_engine::disk::sim::SimFile;
use penstock_metadata::{Command, NodeId, Outcome};
use penstock_node::env::{DeviceCounters, Job};
use penstock_node::mailbox::ShardId;
use penstock_node::peer_message::PeerMessage;
use penstock_replication::{Envelope, Lane, Records};
use uuid::Uuid;

use super::cluster::Cluster;
use super::network::QUORUM;
use super::state::env::Run;
use super::state::network::Origin;

impl Run for Cluster {
    fn send_replication(
        self: Rc<Self>,
        from: Origin,
        to: NodeId,
        lane: Lane,
        envelope: Envelope,
        records: Records<SimFile>,
    ) {
        self.send_envelope(from, to, lane, envelope, records);
    }

    fn carry_peer_message(self: Rc<Self>, from: NodeId, to: NodeId, message: PeerMessage) {
        self.send_peer_message(from, to, message);
    }

    fn drain(self: Rc<Self>, node: NodeId) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.close_connections(node))
    }

    fn submit(
        self: Rc<Self>,
        from: NodeId,
        command: Command,
    ) -> LocalBoxFuture<'static, Option<(Outcome, u64)>> {
        Box::pin(self.await_commit(from, command))
    }

    fn heartbeats(
        self: Rc<Self>,
        node: NodeId,
        epoch: i64,
        is_healthy: Box<dyn Fn() -> bool>,
    ) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.send_heartbeats(node, epoch, is_healthy))
    }

    fn has_leader(&self, node: NodeId) -> bool {
        !(self.is_cut(node, QUORUM) || self.is_cut(QUORUM, node) || self.is_quorum_down())
    }

    fn permit(
        self: Rc<Self>,
        job: Job,
        node: NodeId,
        shard: ShardId,
    ) -> LocalBoxFuture<'static, ()> {
        match job {
            Job::Compaction => Box::pin(self.permit_compaction(node, shard)),
            Job::Probe if self.plan.probes_disks => Box::pin(ready(())),
            Job::Probe => Box::pin(pending()),
            Job::Scrub => Box::pin(self.permit_scrubs()),
        }
    }

    fn device_counters(&self) -> DeviceCounters {
        DeviceCounters {
            read: 0,
            written: u64::from(self.are_devices_writing.get()) * self.now().as_secs(),
        }
    }

    fn random_uuid(&self) -> Uuid {
        Uuid::from_u128(self.rng().u128(..))
    }
}
