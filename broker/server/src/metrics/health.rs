//! Whether the node is alive, and whether it is ready.
//!
//! A probe is answered from what is already known, so it waits for nothing. A task keeps that
//! current by asking the controller's thread a few times a second.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use penstock_metadata::{BrokerState, NodeId};
use penstock_node::context::STUCK_AFTER_SECONDS;
use penstock_node::mailbox::ShardId;
use penstock_quorum::{DiskFault, QuorumStatus};
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use super::monitored::{MonitoredNode, ShardHandles};

const CHECK_EVERY: Duration = Duration::from_millis(200);

/// A node's health. When several apply, the first in this list is reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    StuckShard(ShardId),
    StuckPublisher,
    StuckController,
    Stopping,
    Starting,
    DataDisk(PathBuf, penstock_protocol::DiskFault),
    QuorumDisk(DiskFault),
    NoQuorum,
    Fenced,
    Recovering,
    Ready,
}

/// The broker that runs on this node.
#[derive(Clone, Copy)]
struct LocalBroker {
    id: NodeId,
    /// Whether its logs have opened.
    has_recovered: bool,
}

impl Condition {
    /// The condition of a node that has started. `broker` is `None` if it is only a controller.
    fn while_serving(quorum_status: &QuorumStatus, broker: Option<LocalBroker>) -> Condition {
        let broker_state = |id| quorum_status.image.brokers.get(&id).map(|it| it.state);
        if let Some(fault) = quorum_status.disk_fault {
            return Condition::QuorumDisk(fault);
        }
        match broker {
            _ if !quorum_status.has_leader => Condition::NoQuorum,
            Some(it) if broker_state(it.id) != Some(BrokerState::Active) => Condition::Fenced,
            Some(it) if !it.has_recovered => Condition::Recovering,
            _ => Condition::Ready,
        }
    }

    /// False only if a thread is stuck, since a restart cures none of the other conditions.
    pub fn is_healthy(&self) -> bool {
        use Condition::*;
        !matches!(self, StuckShard(_) | StuckPublisher | StuckController)
    }

    pub fn is_ready(&self) -> bool {
        *self == Condition::Ready
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Condition::Stopping => "stopping",
            Condition::StuckShard(shard) => {
                return write!(f, "stuck: shard {} isn't running", shard.0);
            }
            Condition::StuckPublisher => "stuck: the shards aren't taking new metadata",
            Condition::StuckController => "stuck: the controller's thread isn't running",
            Condition::Starting => "starting",
            Condition::DataDisk(folder, fault) => {
                return write!(f, "disk: {} {fault}", folder.display());
            }
            Condition::QuorumDisk(fault) => {
                return write!(f, "disk: the one that holds the metadata is {fault}");
            }
            Condition::NoQuorum => "isolated: no leader of the metadata quorum is in reach",
            Condition::Fenced => "fenced: the quorum has taken this broker's partitions away",
            Condition::Recovering => "recovering: logs are still being opened",
            Condition::Ready => "ready",
        })
    }
}

pub(super) struct Health {
    pub id: NodeId,
    monitored: OnceLock<MonitoredNode>,
    has_started: Notify,
    is_stopping: AtomicBool,
    /// Whether each shard has had a moment since its start with no log opening.
    has_recovered: AtomicBool,
    quorum: Mutex<Quorum>,
}

#[derive(Default)]
struct Quorum {
    latest: Option<QuorumStatus>,
    /// When the controller's thread was asked for the status that it has yet to give.
    asked_at: Option<Instant>,
}

impl Health {
    pub fn new(id: NodeId) -> Health {
        Health {
            id,
            monitored: OnceLock::new(),
            has_started: Notify::default(),
            is_stopping: AtomicBool::new(false),
            has_recovered: AtomicBool::new(false),
            quorum: Mutex::default(),
        }
    }

    pub fn watch(&self, monitored: MonitoredNode) {
        self.monitored.get_or_init(|| monitored);
        self.has_started.notify_one();
    }

    pub fn note_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// `None` while the node starts.
    pub fn monitored(&self) -> Option<&MonitoredNode> {
        self.monitored.get()
    }

    pub fn condition(&self) -> Condition {
        let shards = self
            .monitored()
            .and_then(|monitored| monitored.shards.as_ref());
        if let Some(ShardHandles { node, mailboxes }) = shards {
            if let Some(shard) = mailboxes.shards().find(|shard| node.is_stuck(*shard)) {
                return Condition::StuckShard(shard);
            } else if node.is_publisher_stuck() {
                return Condition::StuckPublisher;
            }
        }
        let quorum = self.quorum();
        if (quorum.asked_at).is_some_and(|at| at.elapsed().as_secs() >= STUCK_AFTER_SECONDS) {
            return Condition::StuckController;
        }
        match &quorum.latest {
            _ if self.is_stopping.load(Relaxed) => Condition::Stopping,
            None => Condition::Starting,
            Some(quorum_status) => {
                if let Some((folder, fault)) = shards.and_then(|it| it.node.log_dirs.first_fault())
                {
                    return Condition::DataDisk(folder.to_owned(), fault);
                }
                let broker = shards.map(|_| LocalBroker {
                    id: self.id,
                    has_recovered: self.has_recovered.load(Relaxed),
                });
                Condition::while_serving(quorum_status, broker)
            }
        }
    }

    /// Tracks the recovery of the logs and polls the quorum's status, until the controller stops.
    pub async fn keep_current(self: Arc<Self>) {
        self.has_started.notified().await;
        let monitored = self.monitored().expect("it is set before the notice");
        let recovery = async {
            if let Some(shards) = &monitored.shards {
                await_recovery(shards).await;
            }
            self.has_recovered.store(true, Relaxed);
        };
        let polling = async {
            loop {
                self.quorum().asked_at = Some(Instant::now());
                let (answer, answered) = oneshot::channel();
                monitored.controller.quorum_status(answer);
                let Ok(quorum_status) = answered.await else {
                    return *self.quorum() = Quorum::default();
                };
                *self.quorum() = Quorum {
                    latest: Some(quorum_status),
                    asked_at: None,
                };
                sleep(CHECK_EVERY).await;
            }
        };
        tokio::join!(recovery, polling);
    }

    fn quorum(&self) -> MutexGuard<'_, Quorum> {
        self.quorum.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn await_recovery(shards: &ShardHandles) {
    let mailboxes = &shards.mailboxes;
    for shard in mailboxes.shards() {
        loop {
            let (answer, is_opening) = oneshot::channel();
            mailboxes.send(shard, |context| {
                let _ = answer.send(context.partitions.is_opening());
            });
            if is_opening.await == Ok(false) {
                break;
            }
            sleep(CHECK_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use penstock_metadata::{Command, Image, Registration};

    use super::Condition::*;
    use super::*;

    #[test]
    fn a_broker_is_ready_only_with_a_quorum_unfenced_and_recovered() {
        let mut image = Image::default();
        let node = NodeId(1);
        let registration = Registration::after(&image, node);
        image.apply(1, &Command::RegisterBroker(registration));
        let judge = |image: &Image, has_leader, broker| {
            let quorum_status = QuorumStatus {
                image: Arc::new(image.clone()),
                levels: Default::default(),
                has_leader,
                leads: false,
                raft: None,
                silent_voters: None,
                disk_fault: None,
            };
            Condition::while_serving(&quorum_status, broker)
        };
        let broker = |has_recovered| {
            Some(LocalBroker {
                id: node,
                has_recovered,
            })
        };
        assert_eq!(judge(&image, true, broker(true)), Ready);
        assert_eq!(judge(&image, true, broker(false)), Recovering);
        assert_eq!(judge(&image, false, broker(true)), NoQuorum);
        let epoch = image.brokers[&node].epoch;
        image.apply(2, &Command::Fence { node, epoch });
        assert_eq!(judge(&image, true, broker(true)), Fenced);
        assert_eq!(judge(&image, true, None), Ready);
        assert_eq!(judge(&image, false, None), NoQuorum);
    }
}
