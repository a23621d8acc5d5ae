//! What the controller's thread does: win the election, then commit submissions in batches.
//!
//! A command enters the log only when room for it is allocated, so a full disk refuses commands
//! and never fails a write. As the reserve runs down, topic creation is refused first and
//! registration last, which leaves room to start and to delete.

use std::{collections::BTreeSet, error::Error, io, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::StreamExt;
use openraft::{Config, Raft, ServerState, SnapshotPolicy};
use tokio::sync::{mpsc::UnboundedReceiver, watch};
use uuid::Uuid;

use super::{
    ControllerError, Message, Reply,
    file::RESERVE_BYTES,
    log::Log,
    machine::Machine,
    network::NoPeers,
    storage::Storage,
    types::{Proposal, Quorum},
};
use crate::metadata::{Command, Image};

pub(super) const ENTRIES_PER_SNAPSHOT: u64 = 1000;
const MAX_BATCH: usize = 256;
/// More than a record adds to its command's JSON.
const RECORD_OVERHEAD_BYTES: u64 = 256;

pub(super) struct Leader<F> {
    raft: Raft<Quorum, Machine>,
    log: Log,
    images: watch::Receiver<Arc<Image>>,
    on_image: F,
}

impl<F: Fn(Arc<Image>)> Leader<F> {
    /// Returns once this node leads a cluster that has an id, and has applied its whole log.
    pub(super) async fn elect(storage: Storage, on_image: F) -> Result<Self, ControllerError> {
        let Storage {
            voter,
            log,
            machine,
        } = storage;
        let images = machine.image.subscribe();
        let config = Config {
            // A lone voter has nobody to time out or to send heartbeats to.
            enable_tick: false,
            // A new term for each start, so that the id of an entry that was cut isn't used again.
            enable_leader_restore: Some(false),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
            max_in_snapshot_log_to_keep: 0,
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(failed)?);
        let raft = Raft::new(voter, config, NoPeers, log.clone(), machine)
            .await
            .map_err(failed)?;
        if !raft.is_initialized().await.map_err(failed)? {
            raft.initialize(BTreeSet::from([voter]))
                .await
                .map_err(failed)?;
        }
        raft.trigger().elect(false).await.map_err(failed)?;
        raft.wait(None)
            .metrics(
                |now| {
                    let caught_up = now
                        .last_applied
                        .is_some_and(|id| id.leader_id.term == now.current_term);
                    now.running_state.is_err() || (now.state == ServerState::Leader && caught_up)
                },
                "lead and catch up",
            )
            .await
            .map_err(failed)?
            .running_state
            .map_err(failed)?;
        if images.borrow().cluster_id.is_empty() {
            raft.client_write(Proposal::FormCluster(new_cluster_id()))
                .await
                .map_err(failed)?;
        }
        Ok(Leader {
            raft,
            log,
            images,
            on_image,
        })
    }

    /// Hands the latest image to `on_image`, and returns it.
    pub(super) fn publish(&self) -> Arc<Image> {
        let image = self.images.borrow().clone();
        (self.on_image)(image.clone());
        image
    }

    /// Commits submissions until told to stop.
    pub(super) async fn serve(self, mut inbox: UnboundedReceiver<Message>) {
        // A snapshot or a purge can fail while no submission is waiting.
        let wait = self.raft.wait(None);
        let watchdog = tokio::spawn(async move {
            match wait.metrics(|now| now.running_state.is_err(), "fail").await {
                Ok(metrics) => metrics
                    .running_state
                    .unwrap_or_else(|error| exit(failed(error))),
                Err(error) => exit(failed(error)),
            }
        });
        let mut messages = Vec::new();
        while inbox.recv_many(&mut messages, MAX_BATCH).await > 0 {
            let mut batch = Vec::new();
            for message in messages.drain(..) {
                match message {
                    Message::Submit(command, reply) => batch.push((command, reply)),
                    Message::Stop => inbox.close(),
                }
            }
            self.commit(batch).await.unwrap_or_else(|error| exit(error));
        }
        watchdog.abort();
        self.raft
            .shutdown()
            .await
            .unwrap_or_else(|error| exit(failed(error)));
    }

    async fn commit(&self, batch: Vec<(Command, Reply)>) -> Result<(), ControllerError> {
        let (mut proposals, mut replies) = (Vec::new(), Vec::new());
        let mut batch_bytes = 0;
        for (command, reply) in batch {
            let json = serde_json::to_vec(&command).map_err(io::Error::from)?;
            let bytes = batch_bytes + json.len() as u64 + RECORD_OVERHEAD_BYTES;
            if self.log.make_room(bytes + room_to_leave(&command))? {
                batch_bytes = bytes;
                proposals.push(Proposal::Command(command));
                replies.push(reply);
            } else {
                reply.send(Err(ControllerError::DiskFull));
            }
        }
        if proposals.is_empty() {
            return Ok(());
        }

        let mut results = self
            .raft
            .client_write_many(proposals)
            .await
            .map_err(failed)?;
        let mut outcomes = Vec::new();
        while let Some(result) = results.next().await {
            let written = result.map_err(failed)?.map_err(failed)?;
            outcomes.push(written.response.expect("a command has an outcome"));
        }
        let version = self.publish().version;
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            reply.send(Ok((outcome, version)));
        }
        Ok(())
    }
}

/// How much of the log's reserve must remain after `command`.
fn room_to_leave(command: &Command) -> u64 {
    match command {
        Command::CreateTopics { .. } => RESERVE_BYTES / 2,
        Command::AllocateProducerIds => RESERVE_BYTES / 4,
        Command::DeleteTopics(_) | Command::ChangePartitions { .. } => RESERVE_BYTES / 16,
        _ => RESERVE_BYTES / 256,
    }
}

fn new_cluster_id() -> String {
    loop {
        let id = URL_SAFE_NO_PAD.encode(Uuid::new_v4());
        // Command-line tools would take a leading dash for an option.
        if !id.starts_with('-') {
            return id;
        }
    }
}

fn failed(error: impl Error + Send + Sync + 'static) -> ControllerError {
    ControllerError::Quorum(Box::new(error))
}

/// What reached the disk is unknown after a storage error, and only a new start can find out.
fn exit(error: ControllerError) -> ! {
    tracing::error!("stopping: {error}");
    std::process::exit(1)
}
