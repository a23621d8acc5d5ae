//! The metadata quorum: Raft, on a thread, files and connections of its own.
//!
//! A [`Command`] is answered only when a majority of the voters have synced it, and it is in an
//! image that this node has published, so a crash loses no command that was answered. A storage
//! error after the start ends the process: at once on the only voter, and otherwise when the disk
//! works again (see [`disk_watch`]). A full disk is no such error: see [`leader`].
//!
//! The controller's thread never waits for the disk, so a slow one causes no election or fencing.
//! `docs/quorum.md` describes what an operator sees.

// What the thread does.
mod admin;
mod cluster_id;
mod disk_watch;
mod founding;
mod heartbeat;
mod join;
mod leader;
pub mod liveness;
mod node;
mod route;
mod run;
mod second_cluster;
mod status;
mod submit;
mod voter;

// Connections.
mod link;
mod listen;
mod network;
mod wire;

// Files.
mod file;
mod log;
mod machine;
mod mirror;
mod recover;
mod secure;
mod storage;
mod types;
mod writer;

#[cfg(test)]
mod tests;

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use penstock_auth::Security;
use penstock_config::{Config, Listener};
use penstock_data_dir::{DataDir, DataDirError};
use penstock_metadata::{Command, Image, NodeId, Outcome};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::admin::Errand;
pub use self::admin::{Member, QuorumState};
pub use self::disk_watch::DiskFault;
use self::heartbeat::Heartbeats;
pub use self::recover::{Recovery, RecoveryError};
use self::run::Parts;
pub use self::status::QuorumStatus;
use self::storage::{Storage, Stored};

/// Why the controller didn't start, or didn't take a command. A submission fails only with one of
/// the first four, and only after `Unavailable` can it still take effect.
#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("the disk that holds the metadata is full; delete topics or free some space")]
    DiskFull,
    #[error("the controller has stopped")]
    Stopped,
    #[error("the metadata quorum didn't answer in time; the change may still take effect")]
    Unavailable,
    #[error("the change is too large for the metadata log; make it in parts")]
    TooLarge,
    #[error("can't listen on {listener}: {source}")]
    Listen { listener: String, source: io::Error },
    #[error("cannot be part of the metadata quorum: {0}")]
    Refused(String),
    #[error("cannot use the data folder {}: {reason}", folder.display())]
    Mismatch { folder: PathBuf, reason: String },
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the metadata quorum failed: {0}")]
    Quorum(Box<dyn Error + Send + Sync>),
}

/// The running quorum. It must be stopped or dropped before its [`DataDir`] is.
#[derive(Debug)]
pub struct Controller {
    handle: ControllerHandle,
    thread: Option<JoinHandle<()>>,
}

impl Controller {
    /// Fails if a start would refuse the quorum's files. It writes nothing.
    pub fn check_storage(dir: &DataDir, config: &Config) -> Result<(), ControllerError> {
        Stored::read_for(dir, &config.quorum).map(drop)
    }

    /// Returns once this node has all that the quorum has committed, however long that takes.
    /// `on_image` is called on the controller's thread, where it must not block: with the caught-up
    /// image before this returns, and then with later ones, though not with every version.
    pub fn start(
        dir: &DataDir,
        (config, security): (&Config, Arc<Security>),
        on_image: impl Fn(Arc<Image>) + Send + Sync + 'static,
    ) -> Result<Controller, ControllerError> {
        let listener = config.quorum.listener.as_ref().map(bind).transpose()?;
        let parts = Parts {
            storage: Storage::open(dir, &config.quorum)?,
            settings: config.quorum.clone(),
            listener,
            security,
            folder_cluster: dir.cluster_id().map(str::to_owned),
            mark: dir.second_cluster_mark(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (sender, inbox) = unbounded_channel();
        let (report, started) = mpsc::channel();
        let run = run::run(parts, on_image, report, inbox);
        let thread = thread::Builder::new()
            .name("controller".to_owned())
            .spawn(move || runtime.block_on(run))?;
        let controller = Controller {
            handle: ControllerHandle(sender),
            thread: Some(thread),
        };

        let image = started.recv().map_err(|_| ControllerError::Stopped)??;
        cluster_id::check(config.quorum.cluster_id.as_deref(), &image)?;
        if dir.cluster_id().is_none() {
            dir.join_cluster(&image.cluster_id)?;
        }
        let node = dir.node_id();
        if !config.is_broker && image.founders.contains(&node) && !image.is_formed() {
            controller.register(node)?;
        }
        Ok(controller)
    }

    /// Tells the brokers not to wait for this founder to become one of them.
    fn register(&self, node: NodeId) -> Result<(), ControllerError> {
        loop {
            let (done, answer) = mpsc::channel();
            let command = Command::RegisterController(node);
            self.handle
                .submit(command, move |answer| drop(done.send(answer)));
            match answer.recv().map_err(|_| ControllerError::Stopped)? {
                Err(ControllerError::Unavailable) => {}
                answer => return answer.map(drop),
            }
        }
    }

    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// Finishes the commands already submitted, hands over the lead of the quorum, and waits for
    /// the thread to end.
    pub fn stop(self) {
        drop(self);
    }
}

fn bind(listener: &Listener) -> Result<std::net::TcpListener, ControllerError> {
    let Listener {
        name, host, port, ..
    } = listener;
    listen::bind(listener).map_err(|source| ControllerError::Listen {
        listener: format!("{name}://{host}:{port}"),
        source,
    })
}

impl Drop for Controller {
    fn drop(&mut self) {
        // Either call fails only if the thread has ended, having reported why.
        let _ = self.handle.0.send(Message::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Submits commands from any thread.
#[derive(Clone, Debug)]
pub struct ControllerHandle(UnboundedSender<Message>);

impl ControllerHandle {
    /// Queues `command` without blocking; the caller bounds how many it has waiting.
    ///
    /// `done` is called exactly once, with the outcome and the version of an image that includes
    /// it and that `on_image` has already had. It runs on the controller's thread, or inside this
    /// call if the controller has stopped. Except on a lone node, it is called within about five
    /// seconds. The command is applied at most once.
    pub fn submit(
        &self,
        command: Command,
        done: impl FnOnce(Result<(Outcome, u64), ControllerError>) + Send + 'static,
    ) {
        // A message that is refused is dropped, which answers it.
        let _ = self
            .0
            .send(Message::Submit(command, Reply(Some(Box::new(done)))));
    }

    /// Sends this registration's heartbeats, in place of any earlier one's, whenever `healthy`
    /// holds. That runs on the controller's thread and must not block. A lone node sends none, and
    /// is never fenced.
    pub fn start_heartbeats(
        &self,
        node: NodeId,
        broker_epoch: i64,
        healthy: impl Fn() -> bool + Send + 'static,
    ) {
        let _ = self.0.send(Message::Heartbeats(Heartbeats {
            node,
            epoch: broker_epoch,
            healthy: Box::new(healthy),
        }));
    }
}

enum Message {
    Errand(Errand),
    Heartbeats(Heartbeats),
    #[cfg(test)]
    Visit(tests::Visit),
    Submit(Command, Reply),
    Stop,
}

type Answer = Result<(Outcome, u64), ControllerError>;

/// A submitter's callback. Dropping it unanswered answers `Stopped`.
struct Reply(Option<Box<dyn FnOnce(Answer) + Send>>);

impl Reply {
    fn send(mut self, answer: Answer) {
        if let Some(done) = self.0.take() {
            done(answer);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done(Err(ControllerError::Stopped));
        }
    }
}
