//! The real world, for a broker: compio's threads and rings, TCP, and the controller's thread.

use std::future::pending;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use compio::runtime::spawn_blocking;
use futures_channel::oneshot;
use futures_util::future::select;
use penstock_auth::Security;
use penstock_data_dir::device::{Device, Sectors};
use penstock_engine::disk::{Clock, CompioClock, CompioDisk, CompioFile};
use penstock_metadata::{Command, NodeId, Outcome};
use penstock_node::env::{DeviceCounters, DiskSpace, Env, Quorum, ThreadRole};
use penstock_node::mailbox::ShardId;
use penstock_quorum::{AdminRequest, AdminResult, ControllerError, ControllerHandle};
use uuid::Uuid;

use crate::connection::{ConnectionQuotas, TcpConnection};
use crate::network::transport::{Links, TcpTransport};
use crate::runtime::{Backend, Cores};

pub(crate) type Context = penstock_node::context::Context<ServerEnv>;
pub(crate) type Node = penstock_node::context::Node<ServerEnv>;

pub(crate) struct ServerEnv {
    pub node_id: NodeId,
    pub controller: ControllerHandle,
    pub backend: Backend,
    pub cores: Cores,
    pub security: Arc<Security>,
    pub inter_broker_listener: String,
    pub connection_quotas: Arc<ConnectionQuotas>,
}

/// A thread with a compio runtime.
pub(crate) struct RuntimeThread {
    /// Dropped to stop the thread. Apart from its mailbox, only this wakes a shard from outside.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Drop for RuntimeThread {
    fn drop(&mut self) {
        self.stop.take();
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

impl Env for ServerEnv {
    type File = CompioFile;
    type Disk = CompioDisk;
    type Transport = TcpTransport;
    type Connection = TcpConnection;
    type Thread = RuntimeThread;

    fn start_thread(
        &self,
        role: ThreadRole,
        work: impl AsyncFnOnce() + Send + 'static,
    ) -> io::Result<RuntimeThread> {
        let (name, backend, core) = match role {
            ThreadRole::Shard(ShardId(id)) => {
                (format!("shard-{id}"), self.backend, self.cores.0[id])
            }
            ThreadRole::Publisher => ("publisher".to_owned(), Backend::Epoll, None),
        };
        let (stop, stopped) = oneshot::channel();
        let (report, started) = mpsc::channel();
        let run = move || match backend.runtime(core) {
            Err(error) => drop(report.send(Err(error))),
            Ok(runtime) => runtime.block_on(async {
                let _ = report.send(Ok(()));
                let work = Box::pin(async {
                    work().await;
                    pending::<()>().await
                });
                select(stopped, work).await;
            }),
        };
        let thread = thread::Builder::new().name(name).spawn(run)?;
        started.recv().map_err(io::Error::other)??;
        Ok(RuntimeThread {
            stop: Some(stop),
            thread: Some(thread),
        })
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        compio::runtime::spawn(task).detach();
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        spawn_blocking(work).await.ok()
    }

    fn exit(&self) -> ! {
        std::process::exit(1)
    }

    fn random_uuid(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn disk(&self) -> CompioDisk {
        CompioDisk::for_current_runtime()
    }

    fn subfolders(&self, folder: &Path) -> io::Result<Vec<String>> {
        penstock_data_dir::subfolders(folder)
    }

    async fn disk_space(&self, folder: &Path) -> io::Result<DiskSpace> {
        let folder = folder.to_owned();
        let status = self.run_blocking(|| rustix::fs::statvfs(folder)).await;
        let status = status.ok_or(io::ErrorKind::Interrupted)??;
        Ok(DiskSpace {
            total_bytes: status.f_blocks.saturating_mul(status.f_frsize),
            usable_bytes: status.f_bavail.saturating_mul(status.f_frsize),
        })
    }

    async fn device_counters(&self, folder: &Path) -> impl Fn() -> DeviceCounters {
        let folder = folder.to_owned();
        let device = self
            .run_blocking(move || Device::under(&folder))
            .await
            .flatten();
        move || match device.as_ref().and_then(Device::sectors) {
            Some(Sectors { read, written }) => DeviceCounters { read, written },
            None => DeviceCounters::default(),
        }
    }

    fn transport(&self, shard: ShardId, on_break: impl Fn(NodeId) + 'static) -> TcpTransport {
        let links = Links::new(
            self.node_id,
            shard,
            self.security.clone(),
            self.inter_broker_listener.clone(),
            on_break,
        );
        TcpTransport {
            links: Rc::new(links),
            accepted: Default::default(),
        }
    }
}

impl Clock for ServerEnv {
    fn now(&self) -> Duration {
        CompioClock.now()
    }

    fn unix_ms(&self) -> i64 {
        CompioClock.unix_ms()
    }

    async fn sleep(&self, duration: Duration) {
        CompioClock.sleep(duration).await;
    }
}

impl Quorum for ServerEnv {
    fn submit(
        &self,
        command: Command,
        done: impl FnOnce(Result<(Outcome, u64), ControllerError>) + Send + 'static,
    ) {
        self.controller.submit(command, done);
    }

    fn consult(
        &self,
        request: AdminRequest,
        done: impl FnOnce(Result<AdminResult, ControllerError>) + Send + 'static,
    ) {
        self.controller.consult(request, done);
    }

    fn start_heartbeats(
        &self,
        node: NodeId,
        broker_epoch: i64,
        is_healthy: impl Fn() -> bool + Send + 'static,
    ) {
        (self.controller).start_heartbeats(node, broker_epoch, is_healthy);
    }

    async fn has_leader(&self) -> bool {
        let (answer, answered) = tokio::sync::oneshot::channel();
        self.controller.quorum_status(answer);
        answered.await.is_ok_and(|status| status.has_leader)
    }
}
