//! Joins the cluster as a broker.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use penstock_config::Config;
use penstock_data_dir::DataDir;
use penstock_metadata::{Command, Image, Outcome, Registration};
use penstock_quorum::{ControllerError, ControllerHandle};
use uuid::Uuid;

use crate::listen::BoundListener;
use crate::publish::Message;

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// By this attempt, a broker that died with the same id would have been fenced.
const ATTEMPTS_BEFORE_WARNING: u32 = 50;

/// Tells the quorum of this start. Gives the broker's new epoch, and an image that has it.
pub(super) fn register(
    controller: &ControllerHandle,
    images: &Receiver<Message>,
    data_dir: &DataDir,
    config: &Config,
    listeners: &[BoundListener],
) -> Result<(i64, Arc<Image>), ControllerError> {
    let mut image = images
        .recv()
        .ok()
        .flatten()
        .ok_or(ControllerError::Stopped)?;
    let node = data_dir.node_id();
    let incarnation = Uuid::new_v4();
    for attempt in 1.. {
        image = images.try_iter().flatten().last().unwrap_or(image);
        let registration = Registration {
            node,
            incarnation,
            previous_epoch: image.brokers.get(&node).map(|broker| broker.epoch),
            clean_epoch: data_dir.clean_epoch(),
            directory_id: data_dir.directory_id(),
            rack: config.rack.clone(),
            endpoints: listeners
                .iter()
                .map(|bound| bound.endpoint.clone())
                .collect(),
            peer_listener: config.inter_broker_listener.clone(),
            min_insync_replicas: config.min_insync_replicas,
            flush: Some(config.flush_settings()),
        };
        match commit(
            controller,
            Command::RegisterBroker(registration),
            Duration::MAX,
        ) {
            Ok(Outcome::Registered { broker_epoch }) => {
                return Ok((
                    broker_epoch,
                    images.try_iter().flatten().last().unwrap_or(image),
                ));
            }
            Ok(_) if attempt == ATTEMPTS_BEFORE_WARNING => {
                tracing::warn!("another process is serving as node {node}: waiting for it to stop");
            }
            Ok(_) | Err(ControllerError::Unavailable) => {}
            Err(error) => return Err(error),
        }
        std::thread::sleep(RETRY_AFTER);
    }
    Err(ControllerError::Unavailable)
}

/// Blocks until a command has been committed, for at most `timeout`.
pub(super) fn commit(
    controller: &ControllerHandle,
    command: Command,
    timeout: Duration,
) -> Result<Outcome, ControllerError> {
    let (done, outcome) = channel();
    controller.submit(command, move |outcome| drop(done.send(outcome)));
    let (outcome, _) = outcome
        .recv_timeout(timeout)
        .map_err(|_| ControllerError::Unavailable)??;
    Ok(outcome)
}
