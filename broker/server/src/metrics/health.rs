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

use super::{Shards, Subject};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// The first of these that holds is the node's.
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

impl Condition {
    /// `broker` is the node's id and whether its logs have opened, unless it is only a controller.
    fn while_serving(quorum_status: &QuorumStatus, broker: Option<(NodeId, bool)>) -> Condition {
        let broker_state = |id| quorum_status.image.brokers.get(&id).map(|it| it.state);
        if let Some(fault) = quorum_status.disk_fault {
            return Condition::QuorumDisk(fault);
        }
        match broker {
            _ if !quorum_status.has_leader => Condition::NoQuorum,
            Some((id, _)) if broker_state(id) != Some(BrokerState::Active) => Condition::Fenced,
            Some((_, false)) => Condition::Recovering,
            _ => Condition::Ready,
        }
    }

    /// Whether a restart would do no good.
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
    subject: OnceLock<Subject>,
    has_subject: Notify,
    is_stopping: AtomicBool,
    /// Whether each shard has had a moment since its start with no log opening.
    has_recovered: AtomicBool,
    quorum: Mutex<Quorum>,
}

#[derive(Default)]
struct Quorum {
    latest: Option<QuorumStatus>,
    /// When the question that the controller's thread has yet to answer was put.
    asked_at: Option<Instant>,
}

impl Health {
    pub fn new(id: NodeId) -> Health {
        let (subject, has_subject, is_stopping, has_recovered, quorum) = Default::default();
        Health {
            id,
            subject,
            has_subject,
            is_stopping,
            has_recovered,
            quorum,
        }
    }

    pub fn watch(&self, subject: Subject) {
        self.subject.get_or_init(|| subject);
        self.has_subject.notify_one();
    }

    pub fn note_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    /// `None` while the node starts.
    pub fn subject(&self) -> Option<&Subject> {
        self.subject.get()
    }

    pub fn condition(&self) -> Condition {
        let shards = self.subject().and_then(|subject| subject.shards.as_ref());
        if let Some(Shards { node, mailboxes }) = shards {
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
                let broker = shards.map(|_| (self.id, self.has_recovered.load(Relaxed)));
                Condition::while_serving(quorum_status, broker)
            }
        }
    }

    /// Returns when the controller has stopped.
    pub async fn keep_current(self: Arc<Self>) {
        self.has_subject.notified().await;
        let subject = self.subject().expect("it is set before the notice");
        let recovery = async {
            if let Some(shards) = &subject.shards {
                await_recovery(shards).await;
            }
            self.has_recovered.store(true, Relaxed);
        };
        let glances = async {
            loop {
                self.quorum().asked_at = Some(Instant::now());
                let (answer, answered) = oneshot::channel();
                subject.controller.quorum_status(answer);
                let Ok(quorum_status) = answered.await else {
                    return *self.quorum() = Quorum::default();
                };
                *self.quorum() = Quorum {
                    latest: Some(quorum_status),
                    asked_at: None,
                };
                sleep(LOOK_EVERY).await;
            }
        };
        tokio::join!(recovery, glances);
    }

    fn quorum(&self) -> MutexGuard<'_, Quorum> {
        self.quorum.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn await_recovery(Shards { mailboxes, .. }: &Shards) {
    for shard in mailboxes.shards() {
        loop {
            let (answer, is_opening) = oneshot::channel();
            mailboxes.send(shard, |context| {
                let _ = answer.send(context.partitions.is_opening());
            });
            if is_opening.await == Ok(false) {
                break;
            }
            sleep(LOOK_EVERY).await;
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
        let (mut image, node) = (Image::default(), NodeId(1));
        let registration = Registration::after(&image, node);
        image.apply(1, &Command::RegisterBroker(registration));
        let judge = |image: &Image, has_leader, broker| {
            let quorum_status = QuorumStatus {
                image: Arc::new(image.clone()),
                has_leader,
                leads: false,
                raft: None,
                silent_voters: None,
                disk_fault: None,
            };
            Condition::while_serving(&quorum_status, broker)
        };
        assert_eq!(judge(&image, true, Some((node, true))), Ready);
        assert_eq!(judge(&image, true, Some((node, false))), Recovering);
        assert_eq!(judge(&image, false, Some((node, true))), NoQuorum);
        let epoch = image.brokers[&node].epoch;
        image.apply(2, &Command::Fence { node, epoch });
        assert_eq!(judge(&image, true, Some((node, true))), Fenced);
        assert_eq!(judge(&image, true, None), Ready);
        assert_eq!(judge(&image, false, None), NoQuorum);
    }
}
