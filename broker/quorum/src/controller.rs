//! Starts and stops the controller's thread.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use penstock_auth::Security;
use penstock_config::{Config, Listener};
use penstock_data_dir::DataDir;
use penstock_metadata::{Command, Image, NodeId};
use tokio::sync::mpsc::unbounded_channel;

use crate::error::ControllerError;
use crate::handle::{ControllerHandle, Message};
use crate::membership::cluster_id;
use crate::rpc::listen;
use crate::run::{self, Startup};
use crate::store::open::{Storage, StoredFiles};

/// The running quorum. It must be stopped or dropped before its [`DataDir`] is.
#[derive(Debug)]
pub struct Controller {
    handle: ControllerHandle,
    thread: Option<JoinHandle<()>>,
}

impl Controller {
    /// Fails if a start would refuse the quorum's files. It writes nothing.
    pub fn check_storage(dir: &DataDir, config: &Config) -> Result<(), ControllerError> {
        StoredFiles::read_for(dir, &config.quorum).map(drop)
    }

    /// Returns once this node has all that the quorum has committed, however long that takes.
    /// `on_image` is called on the controller's thread, where it must not block: with the caught-up
    /// image before this returns, and then with later ones, though not with every version.
    pub fn start(
        dir: &DataDir,
        config: &Config,
        security: Arc<Security>,
        on_image: impl Fn(Arc<Image>) + Send + Sync + 'static,
    ) -> Result<Controller, ControllerError> {
        let listener = config.quorum.listener.as_ref().map(bind).transpose()?;
        let startup = Startup {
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
        let run = run::run(startup, on_image, report, inbox);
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
