//! All that a broker asks of the world: time, threads, disks, the network and the quorum.
//!
//! `penstock-server` supplies the real ones, and `penstock-simulator` ones that a seed controls.
//! This crate reads no clock, draws no random number and makes no system call of its own, so the
//! simulator runs the same broker that users do.

#![allow(async_fn_in_trait, reason = "the futures never leave their thread")]

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use penstock_engine::disk::{Clock, Disk};
use penstock_metadata::{Command, Image, NodeId, Outcome};
use penstock_quorum::{AdminRequest, AdminResult, ControllerError};
use penstock_replication::{Envelope, Lane, Records};
use uuid::Uuid;

use crate::connection::Connection;
use crate::mailbox::ShardId;
use crate::peer_message::PeerMessage;

/// The world of one broker, which all its threads share.
pub trait Env: Clock + Quorum + Send + Sync + Sized {
    /// An open file. A fetch passes it from the partition's shard to the connection's.
    type File: Clone + Send + 'static;
    type Disk: Disk<File = Self::File> + Clock;
    type Transport: Transport<Self::File>;
    type Connection: Connection<Self::File>;
    /// A running thread. Dropping it ends the thread at once, whatever it is doing.
    type Thread;

    /// Starts a thread with an executor of its own, which runs until the thread is dropped.
    fn start_thread(
        &self,
        role: ThreadRole,
        work: impl AsyncFnOnce() + Send + 'static,
    ) -> io::Result<Self::Thread>;

    /// Starts a task on the calling thread.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);

    /// Runs heavy computing away from the calling shard. Gives `None` if it didn't finish.
    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T>;

    /// Completes when a shard may start a background job. Only the simulator holds any back.
    async fn permit(&self, _job: Job, _shard: ShardId) {}

    /// Ends the process at once, as a failure.
    fn exit(&self) -> !;

    fn random_uuid(&self) -> Uuid;

    /// The calling shard's handle to the disks.
    fn disk(&self) -> Self::Disk;

    /// The names of the folders in a data folder. It may block, so no shard calls it.
    fn subfolders(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// The size of the file system that holds `folder`.
    async fn disk_space(&self, folder: &Path) -> io::Result<DiskSpace>;

    /// A function that reads the counters of the device under `folder`. They stand still where
    /// the kernel doesn't report them.
    async fn device_counters(&self, folder: &Path) -> impl Fn() -> DeviceCounters;

    /// The calling shard's connections. `on_break` is told of each peer to which messages may
    /// have been lost.
    fn transport(&self, shard: ShardId, on_break: impl Fn(NodeId) + 'static) -> Self::Transport;

    /// Gives `None` if `work` takes longer than `limit`.
    async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), pin!(self.sleep(limit))).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }
}

/// The metadata quorum. Its callbacks may run on any thread, and must not block.
pub trait Quorum {
    /// Proposes a command. `done` is called exactly once: with the outcome and the version of an
    /// image that has it and that the broker has already been sent, or with an error.
    fn submit(
        &self,
        command: Command,
        done: impl FnOnce(Result<(Outcome, u64), ControllerError>) + Send + 'static,
    );

    /// Takes an administrator's request to the quorum's leader. `done` is called exactly once.
    fn consult(
        &self,
        request: AdminRequest,
        done: impl FnOnce(Result<AdminResult, ControllerError>) + Send + 'static,
    );

    /// Sends this registration's heartbeats from now on, whenever `is_healthy` holds.
    fn start_heartbeats(
        &self,
        node: NodeId,
        broker_epoch: i64,
        is_healthy: impl Fn() -> bool + Send + 'static,
    );

    /// Whether this node has lately heard from a leader of the quorum.
    async fn has_leader(&self) -> bool;
}

/// One shard's connections. No call but `drain` waits, and none calls back.
pub trait Transport<F>: 'static {
    /// Sends a message from one replica to another. Messages on one lane to one node arrive in
    /// order, or are lost.
    fn send_replication(&self, to: NodeId, lane: Lane, envelope: Envelope, records: Records<F>);

    /// Sends what isn't replication: a coordinator's call, a request for high watermarks, or the
    /// answer to either. It may be lost.
    fn send_peer_message(&self, to: NodeId, message: PeerMessage);

    /// Takes later metadata, which says where the peers are.
    fn update(&self, image: Arc<Image>);

    /// Answers the requests that have arrived, and closes the connections that were accepted.
    async fn drain(&self);
}

#[derive(Clone, Copy, Debug)]
pub enum ThreadRole {
    Shard(ShardId),
    /// Takes each metadata image to the shards.
    Publisher,
}

/// The background jobs that use the disks.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// One round of compactions.
    Compaction,
    /// All scrubs, from the first on.
    Scrub,
    /// All probes of one data folder's disk.
    Probe,
}

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

/// How much a device has read and written, in any unit.
#[derive(Clone, Copy, Default)]
pub struct DeviceCounters {
    pub read: u64,
    pub written: u64,
}
