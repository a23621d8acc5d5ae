//! Joins the cluster as a broker.

use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc::UnboundedReceiver;
use futures_channel::oneshot;
use futures_util::{FutureExt, StreamExt};
use penstock_config::Config;
use penstock_metadata::{Command, Endpoint, Image, NodeId, Outcome, Registration};
use penstock_quorum::ControllerError;
use uuid::Uuid;

use crate::env::Env;

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// By this attempt, a broker that died with the same id would have been fenced.
const ATTEMPTS_BEFORE_WARNING: u32 = 50;

/// The metadata images that the quorum sends. Each is a whole snapshot.
pub(super) type Images = UnboundedReceiver<Arc<Image>>;

/// What a starting broker tells the quorum of itself, besides its settings.
pub struct Identity {
    /// New for each process.
    pub incarnation: Uuid,
    /// New for each emptied data folder.
    pub directory_id: Uuid,
    /// The broker epoch that the last clean stop noted.
    pub clean_epoch: Option<i64>,
    pub endpoints: Vec<Endpoint>,
}

pub(super) struct Registered {
    pub broker_epoch: i64,
    /// An image that has the registration.
    pub image: Arc<Image>,
}

/// Tells the quorum of this start, for as long as that takes.
pub(super) async fn register(
    env: &impl Env,
    images: &mut Images,
    identity: &Identity,
    config: &Config,
) -> Result<Registered, ControllerError> {
    let mut image = images.next().await.ok_or(ControllerError::Stopped)?;
    let node = NodeId(config.node_id);
    for attempt in 1.. {
        image = newest(image, images);
        let registration = Registration {
            node,
            incarnation: identity.incarnation,
            previous_epoch: image.brokers.get(&node).map(|broker| broker.epoch),
            clean_epoch: identity.clean_epoch,
            directory_id: identity.directory_id,
            rack: config.rack.clone(),
            endpoints: identity.endpoints.clone(),
            peer_listener: config.inter_broker_listener.clone(),
            min_insync_replicas: config.min_insync_replicas,
            flush: Some(config.flush_settings()),
        };
        match commit(env, Command::RegisterBroker(registration)).await {
            Ok(Outcome::Registered { broker_epoch }) => {
                return Ok(Registered {
                    broker_epoch,
                    image: newest(image, images),
                });
            }
            Ok(_) if attempt == ATTEMPTS_BEFORE_WARNING => {
                tracing::warn!("another process is serving as node {node}: waiting for it to stop");
            }
            Ok(_) | Err(ControllerError::Unavailable) => {}
            Err(error) => return Err(error),
        }
        env.sleep(RETRY_AFTER).await;
    }
    Err(ControllerError::Unavailable)
}

/// The last of the images that have arrived, or `image` if none has.
pub(super) fn newest(mut image: Arc<Image>, images: &mut Images) -> Arc<Image> {
    while let Some(Some(later)) = images.next().now_or_never() {
        image = later;
    }
    image
}

/// Commits a command from a thread that isn't a shard.
pub(super) async fn commit(env: &impl Env, command: Command) -> Result<Outcome, ControllerError> {
    let (done, answer) = oneshot::channel();
    env.submit(command, move |outcome| drop(done.send(outcome)));
    let (outcome, _) = answer.await.map_err(|_| ControllerError::Unavailable)??;
    Ok(outcome)
}
