//! The [`Env`] of a simulated process. Its threads are tasks of the run's one executor.

use std::io;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use penstock_engine::disk::sim::{Drive, SimClock, SimDisk, SimFile};
use penstock_engine::disk::{Clock, Disk};
use penstock_metadata::{Command, Image, NodeId, Outcome};
use penstock_node::env::{DeviceCounters, DiskSpace, Env, Job, Quorum, ThreadRole, Transport};
use penstock_node::mailbox::ShardId;
use penstock_node::peer_message::PeerMessage;
use penstock_quorum::{AdminRequest, AdminResult, ControllerError};
use penstock_replication::{Envelope, Lane, Records};
use send_wrapper::SendWrapper;
use uuid::Uuid;

use crate::state::connection::SimConnection;
use crate::state::network::Origin;
use crate::state::tasks::Tasks;

pub(crate) type Context = penstock_node::context::Context<SimEnv>;
pub(crate) type Replica = penstock_node::partition::Replica<SimEnv>;

/// What a process asks of the run that it is part of.
pub(crate) trait Run {
    fn send_replication(
        self: Rc<Self>,
        from: Origin,
        to: NodeId,
        lane: Lane,
        envelope: Envelope,
        records: Records<SimFile>,
    );
    fn carry_peer_message(self: Rc<Self>, from: NodeId, to: NodeId, message: PeerMessage);
    /// Completes when a stopping node has closed its connections.
    fn drain(self: Rc<Self>, node: NodeId) -> LocalBoxFuture<'static, ()>;
    /// Proposes a command. Returns its outcome and the version of an image that includes it, or
    /// `None` if the quorum doesn't answer in time.
    fn submit(
        self: Rc<Self>,
        from: NodeId,
        command: Command,
    ) -> LocalBoxFuture<'static, Option<(Outcome, u64)>>;
    /// Sends a node's heartbeats, for ever.
    fn heartbeats(
        self: Rc<Self>,
        node: NodeId,
        epoch: i64,
        is_healthy: Box<dyn Fn() -> bool>,
    ) -> LocalBoxFuture<'static, ()>;
    fn has_leader(&self, node: NodeId) -> bool;
    fn permit(
        self: Rc<Self>,
        job: Job,
        node: NodeId,
        shard: ShardId,
    ) -> LocalBoxFuture<'static, ()>;
    fn device_counters(&self) -> DeviceCounters;
    fn random_uuid(&self) -> Uuid;
}

pub(crate) struct Parts {
    pub node: NodeId,
    pub run: Weak<dyn Run>,
    pub tasks: Rc<Tasks>,
    pub clock: SimClock,
    pub drive: Drive,
}

/// One process's environment. It is `Send`, as an `Env` must be, but panics on another thread.
pub(crate) struct SimEnv(SendWrapper<Parts>);

impl SimEnv {
    pub fn new(parts: Parts) -> SimEnv {
        SimEnv(SendWrapper::new(parts))
    }

    fn run(&self) -> Rc<dyn Run> {
        self.0.run.upgrade().expect("the run isn't over")
    }
}

impl Env for SimEnv {
    type File = SimFile;
    type Disk = SimDisk;
    type Transport = SimTransport;
    type Connection = SimConnection;
    /// Threads end with their process.
    type Thread = ();

    fn start_thread(
        &self,
        _: ThreadRole,
        work: impl AsyncFnOnce() + Send + 'static,
    ) -> io::Result<()> {
        self.spawn(async move { work().await });
        Ok(())
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.tasks.spawn(task);
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        Some(work())
    }

    async fn permit(&self, job: Job, shard: ShardId) {
        self.run().permit(job, self.0.node, shard).await;
    }

    fn exit(&self) -> ! {
        panic!("node {} has lost its registration", self.0.node)
    }

    fn random_uuid(&self) -> Uuid {
        self.run().random_uuid()
    }

    fn disk(&self) -> SimDisk {
        self.0.drive.attach()
    }

    fn subfolders(&self, folder: &Path) -> io::Result<Vec<String>> {
        let drive = &self.0.drive;
        let mut names = drive.names(folder);
        names.retain(|name| drive.contents(folder.join(name)).is_none());
        Ok(names)
    }

    async fn disk_space(&self, folder: &Path) -> io::Result<DiskSpace> {
        let usable_bytes = self.disk().free_bytes(folder).await?;
        Ok(DiskSpace {
            total_bytes: usable_bytes.saturating_add(self.0.drive.used_bytes()),
            usable_bytes,
        })
    }

    async fn device_counters(&self, _: &Path) -> impl Fn() -> DeviceCounters {
        || self.run().device_counters()
    }

    fn transport(&self, shard: ShardId, on_break: impl Fn(NodeId) + 'static) -> SimTransport {
        SimTransport {
            node: self.0.node,
            run: self.0.run.clone(),
            origin: Origin {
                shard,
                on_break: Rc::new(on_break),
            },
        }
    }
}

impl Clock for SimEnv {
    fn now(&self) -> Duration {
        self.0.clock.now()
    }

    fn unix_ms(&self) -> i64 {
        self.0.clock.unix_ms()
    }

    async fn sleep(&self, duration: Duration) {
        self.0.clock.sleep(duration).await;
    }
}

impl Quorum for SimEnv {
    fn submit(
        &self,
        command: Command,
        done: impl FnOnce(Result<(Outcome, u64), ControllerError>) + Send + 'static,
    ) {
        let answer = self.run().submit(self.0.node, command);
        self.spawn(async move { done(answer.await.ok_or(ControllerError::Unavailable)) });
    }

    fn consult(
        &self,
        _: AdminRequest,
        _: impl FnOnce(Result<AdminResult, ControllerError>) + Send + 'static,
    ) {
        unreachable!("no simulated client asks about the quorum")
    }

    fn start_heartbeats(
        &self,
        node: NodeId,
        broker_epoch: i64,
        is_healthy: impl Fn() -> bool + Send + 'static,
    ) {
        self.spawn(
            self.run()
                .heartbeats(node, broker_epoch, Box::new(is_healthy)),
        );
    }

    async fn has_leader(&self) -> bool {
        self.run().has_leader(self.0.node)
    }
}

pub(crate) struct SimTransport {
    node: NodeId,
    run: Weak<dyn Run>,
    origin: Origin,
}

impl SimTransport {
    fn run(&self) -> Rc<dyn Run> {
        self.run.upgrade().expect("the run isn't over")
    }
}

impl Transport<SimFile> for SimTransport {
    fn send_replication(
        &self,
        to: NodeId,
        lane: Lane,
        envelope: Envelope,
        records: Records<SimFile>,
    ) {
        self.run()
            .send_replication(self.origin.clone(), to, lane, envelope, records);
    }

    fn send_peer_message(&self, to: NodeId, message: PeerMessage) {
        self.run().carry_peer_message(self.node, to, message);
    }

    /// The simulated network needs no addresses.
    fn update(&self, _: Arc<Image>) {}

    async fn drain(&self) {
        self.run().drain(self.node).await;
    }
}
