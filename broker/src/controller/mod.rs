//! The metadata quorum: Raft with one voter, on a thread and in files of its own.
//!
//! A [`Command`] is answered only when it is synced, applied, and in an image that has been
//! published, so a crash loses no command that was answered. A storage error after the start ends
//! the process. A full disk is no such error: see [`leader`].

mod file;
mod leader;
mod log;
mod machine;
mod network;
mod storage;
#[cfg(test)]
mod tests;
mod types;

use std::{
    error::Error,
    io,
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use self::{leader::Leader, storage::Storage};
use crate::{
    data_dir::{DataDir, DataDirError},
    metadata::{Command, Image, Outcome},
};

/// Why the controller didn't start, or didn't take a command. A submission fails only with
/// `DiskFull` or `Stopped`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ControllerError {
    #[error("the disk that holds the metadata is full; delete topics or free some space")]
    DiskFull,
    #[error("the controller has stopped")]
    Stopped,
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
pub(crate) struct Controller {
    handle: ControllerHandle,
    thread: Option<JoinHandle<()>>,
}

impl Controller {
    /// Returns once this node leads and has applied its whole log. An empty folder gets a new
    /// cluster. `on_image` is called on the controller's thread with the caught-up image, before
    /// this returns, and again after each batch of commands.
    pub(crate) fn start(
        dir: &DataDir,
        on_image: impl Fn(Arc<Image>) + Send + Sync + 'static,
    ) -> Result<Controller, ControllerError> {
        let storage = Storage::open(dir)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()?;
        let (sender, inbox) = unbounded_channel();
        let (report, started) = std::sync::mpsc::channel();
        let run = async move {
            match Leader::elect(storage, on_image).await {
                Ok(leader) => {
                    let _ = report.send(Ok(leader.publish()));
                    leader.serve(inbox).await;
                }
                Err(error) => drop(report.send(Err(error))),
            }
        };
        let thread = thread::Builder::new()
            .name("controller".to_owned())
            .spawn(move || runtime.block_on(run))?;
        let controller = Controller {
            handle: ControllerHandle(sender),
            thread: Some(thread),
        };

        let image = started.recv().map_err(|_| ControllerError::Stopped)??;
        if dir.cluster_id().is_none() {
            dir.join_cluster(&image.cluster_id)?;
        }
        Ok(controller)
    }

    pub(crate) fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// Finishes the commands already submitted, and waits for the thread to end.
    pub(crate) fn stop(self) {
        drop(self);
    }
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
pub(crate) struct ControllerHandle(UnboundedSender<Message>);

impl ControllerHandle {
    /// Queues `command` without blocking; the caller bounds how many it has waiting.
    ///
    /// `done` is called exactly once, with the outcome and the version of an image that includes
    /// it and that `on_image` has already had. It runs on the controller's thread, or inside this
    /// call if the controller has stopped.
    pub(crate) fn submit(
        &self,
        command: Command,
        done: impl FnOnce(Result<(Outcome, u64), ControllerError>) + Send + 'static,
    ) {
        // A message that is refused is dropped, which answers it.
        let _ = self
            .0
            .send(Message::Submit(command, Reply(Some(Box::new(done)))));
    }
}

enum Message {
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
