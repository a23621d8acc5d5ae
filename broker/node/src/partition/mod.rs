//! A replica on the shard that owns it: its log, its role, and the requests that wait for it.
//!
//! This is the runtime of the `replication` state machines. It is generic over the disk and
//! reaches the world through [`Transport`], so the simulator runs it as it is.
//!
//! Calls from outside change the state at once and ring the replica's task, which does all that
//! follows from them. A produce that waits belongs to one leader epoch, and fails when that ends.

mod append;
mod cleanup;
mod drive;
mod earlier;
mod env;
mod folders;
mod impairment;
mod life;
mod log_dirs;
mod mending;
mod presence;
mod probe;
mod refusals;
mod scrub;
mod state;
mod stats;
mod surgery;
mod table;
mod throttle;
mod verification;
mod waiting;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use event_listener::Event;
use futures_util::future::select;
use penstock_config::TopicConfig;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{Error, LeaderEpoch, Log, Offset};
use penstock_metadata::{self as metadata, LogIntegrity, PartitionId};
use penstock_replication::{Envelope, Follower, Leader, Step};

pub use self::append::Acks;
pub use self::cleanup::Deletion;
pub use self::env::{ShardEnv, Transport};
pub use self::log_dirs::LogDirs;
pub use self::probe::{Probe, Traffic};
pub use self::refusals::{Refusals, Sequence};
use self::state::{Fate, State, Status};
pub use self::stats::{Behind, ReplicaStats};
pub use self::table::Partitions;
use self::verification::Verification;
pub use self::waiting::{Acknowledge, Stored};
use crate::failure::Failure;
use crate::notify::Notify;

pub struct Partition<D: Disk> {
    id: PartitionId,
    /// `<topic>-<number>`, which is also the name of the folder.
    name: String,
    /// The data folder that it is in, or why that isn't known.
    home: Result<usize, String>,
    env: Rc<ShardEnv<D>>,
    state: RefCell<State<D>>,
    /// Rings the partition's task.
    notify: Rc<Notify>,
    /// Tells readers that the status, the role or the state of the disk has changed.
    opened: Event,
}

impl<D: Disk + Clock> Partition<D> {
    fn new(
        id: PartitionId,
        (home, name): (Result<usize, String>, String),
        env: Rc<ShardEnv<D>>,
        first: (metadata::Partition, Result<TopicConfig, String>),
    ) -> Partition<D> {
        let state = State::new(first, env.now());
        Partition {
            id,
            name,
            home,
            env,
            state: RefCell::new(state),
            notify: Rc::default(),
            opened: Event::new(),
        }
    }

    /// Its data folder's place in [`LogDirs::present`].
    pub fn home(&self) -> Option<usize> {
        self.home.as_ref().ok().copied()
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.state.borrow().metadata.leader_epoch
    }

    /// Consumers see the records below this.
    pub fn high_watermark(&self) -> Offset {
        self.state.borrow().high_watermark
    }

    /// Whether this leader's high watermark may be below one that an earlier leader showed.
    pub fn is_unsettled(&self) -> bool {
        self.state
            .borrow()
            .leader
            .as_ref()
            .is_some_and(|leader| !leader.is_settled())
    }

    pub fn has_min_isr(&self) -> bool {
        self.state
            .borrow()
            .leader
            .as_ref()
            .is_some_and(Leader::has_min_isr)
    }

    /// The leader's log once it is open, for a client that believes in `leader_epoch` (−1 for any).
    pub async fn log(&self, leader_epoch: i32) -> Result<Rc<Log<D>>, Failure> {
        loop {
            let (theirs, ours) = (LeaderEpoch(leader_epoch), self.leader_epoch());
            if leader_epoch != -1 && theirs != ours {
                return Err(if theirs < ours {
                    Failure::FencedLeaderEpoch
                } else {
                    Failure::UnknownLeaderEpoch
                });
            }
            if let Some(outcome) = self.state.borrow().leading_log(self.env.node) {
                return outcome.cloned();
            }
            if !self.await_opening().await {
                return Err(Failure::NotLeader);
            }
        }
    }

    /// Waits for news of a log that is opening. Gives false, at once, if it isn't opening or readers
    /// have waited long enough for it.
    pub async fn await_opening(&self) -> bool {
        let patience = match &self.state.borrow().status {
            Status::Opening(backlog) => backlog.readers_wait_until.saturating_sub(self.env.now()),
            _ => Duration::ZERO,
        };
        if !patience.is_zero() {
            let timer = Box::pin(self.env.disk().sleep(patience));
            select(self.opened.listen(), timer).await;
        }
        !patience.is_zero()
    }

    /// Whether this is a follower in the ISR, with its log open on a disk that reads.
    pub fn is_following(&self) -> bool {
        let (state, me) = (self.state.borrow(), self.env.node);
        state.metadata.leader != Some(me)
            && state.metadata.isr.contains(&me)
            && state.log().is_some()
            && !self.is_disk_unusable()
    }

    /// The log of a follower that can serve a consumer from `offset`. Only a leader may call an
    /// offset out of range, since the consumer then gives its position up.
    pub fn followed_log(&self, leader_epoch: i32, offset: Offset) -> Option<Rc<Log<D>>> {
        let is_current = leader_epoch == -1 || LeaderEpoch(leader_epoch) == self.leader_epoch();
        let has_offset =
            |log: &Rc<Log<D>>| (log.ends().start..=log.ends().log_end_offset).contains(&offset);
        self.open_log()
            .filter(|log| is_current && self.is_following() && has_offset(log))
    }

    /// Rings `notify` when the high watermark isn't `seen`, or the replica's role has changed.
    pub fn watch(&self, seen: Offset, notify: &Rc<Notify>) {
        let is_following = self.is_following();
        let state = &mut *self.state.borrow_mut();
        if (state.leader.is_none() && !is_following) || state.high_watermark != seen {
            return notify.notify_one();
        }
        if state.watchers.len() == state.watchers.capacity() {
            state.watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        state.watchers.push(Rc::downgrade(notify));
    }

    /// What a client is told of a failed read.
    pub fn read_failure(&self, error: Error) -> Failure {
        match error {
            Error::OutOfRange => Failure::OffsetOutOfRange,
            Error::Corrupt { .. } | Error::Damaged { .. } => Failure::Corrupt,
            Error::Stopped => self.state.borrow().offline_failure(),
            other => {
                tracing::error!("can't read partition {}: {other}", self.name);
                self.note_read_error(&other);
                Failure::Storage
            }
        }
    }

    /// Takes a message from another replica. One that isn't for this incarnation in this leader
    /// epoch is dropped, as is any while the log is opening: the leader repeats what matters.
    pub fn receive(&self, envelope: &Envelope, records: Bytes) {
        let state = &mut *self.state.borrow_mut();
        if envelope.to_epoch == self.env.broker_epoch
            && self.receive_mending(state, envelope, &records)
        {
            return;
        }
        let is_current = envelope.leader_epoch == state.metadata.leader_epoch
            && envelope.to_epoch == self.env.broker_epoch;
        let Some(log) = state.log().filter(|_| is_current).cloned() else {
            self.answer_if_impaired(state, envelope);
            if is_current && matches!(state.status, Status::Offline(_)) {
                self.refuse(state, envelope);
            }
            return;
        };
        if let Some(leader) = &mut state.leader {
            state
                .actions
                .extend(leader.receive(envelope, &*log, self.env.now()));
        } else if state.metadata.leader == Some(envelope.from) {
            // It may have led, and crashed before it had forgotten. It must not be emptied for that.
            if state.follower.stream() == 0
                && !state
                    .metadata
                    .has_withdrawn(self.env.node, LogIntegrity::Suspect)
            {
                log.forget_beyond_end();
            }
            let message = (envelope.stream, envelope.message, records);
            match state
                .follower
                .receive(message, &*log, &state.metadata, self.env.node)
            {
                Step::Nothing => {}
                Step::Append(batches) => {
                    if batches
                        .into_iter()
                        .try_for_each(|batch| log.append_copy(batch))
                        .inspect_err(|error| self.note_append_error(error))
                        .is_err()
                    {
                        state.follower.give_up(None);
                    }
                }
                Step::Operate(surgery) => self.close_for_surgery(state, &log, surgery),
            }
        }
        self.notify.notify_one();
    }

    /// The log, if it is open, whatever this replica's role.
    pub fn open_log(&self) -> Option<Rc<Log<D>>> {
        self.state.borrow().log().cloned()
    }

    /// Takes later metadata and settings. The site has the image that they are from.
    fn update(&self, metadata: &metadata::Partition, config: &Result<TopicConfig, String>) {
        {
            let state = &mut *self.state.borrow_mut();
            if metadata.leader_epoch != state.metadata.leader_epoch {
                state.step_down(&Failure::NotLeader);
                state.follower = Follower::default();
                self.opened.notify(usize::MAX);
            }
            if !metadata.isr.contains(&self.env.node) {
                state.ring_watchers();
            }
            self.report_change(&state.metadata, metadata);
            self.give_up_damage_if_moved(state, metadata);
            if metadata.reassignment != state.metadata.reassignment {
                state.verification = Verification::NotBegun;
            }
            let has_moved = metadata.partition_epoch != state.metadata.partition_epoch;
            state.metadata = metadata.clone();
            if has_moved {
                self.name_peers(state);
            }
            self.reconfigure(state, config);
            match &mut state.leader {
                Some(leader) => leader.update(metadata, &self.env.image.borrow()),
                None => self.lead_if_named(state),
            }
        }
        self.notify.notify_one();
    }

    fn report_change(&self, old: &metadata::Partition, new: &metadata::Partition) {
        if new.leader != Some(self.env.node) {
            return;
        }
        self.env.changes.borrow_mut().count(old, new);
        let (name, epoch) = (&self.name, new.leader_epoch);
        let isr = || new.isr.iter().map(|node| node.0).collect::<Vec<_>>();
        if epoch != old.leader_epoch && new.may_have_lost {
            tracing::error!(
                "unclean election: leading {name} from epoch {epoch} without proof of having every committed record, so some may be lost"
            );
        } else if epoch != old.leader_epoch {
            tracing::info!("leading {name} from epoch {epoch}, with ISR {:?}", isr());
        } else if new.isr != old.isr {
            tracing::info!("the ISR of {name} is now {:?}", isr());
        }
    }

    fn lead_if_named(&self, state: &mut State<D>) {
        let (env, image) = (&self.env, self.env.image.borrow());
        // The metadata may name a later incarnation, which has taken this node id over.
        let is_current = image
            .brokers
            .get(&env.node)
            .is_some_and(|broker| broker.epoch == env.broker_epoch);
        if let Some(log) = state
            .log()
            .filter(|_| is_current && state.metadata.leader == Some(env.node))
        {
            log.forget_beyond_end();
            let leader = Leader::new(
                env.node,
                env.limits.clone(),
                (&state.metadata, &image),
                &**log,
                state.high_watermark,
            );
            state.leader = Some(leader);
        }
    }

    fn set_status(&self, status: Status<D>) {
        let previous = {
            let state = &mut *self.state.borrow_mut();
            match &status {
                Status::Online(log) if state.metadata.replicas.len() == 1 => {
                    state.high_watermark = log.ends().held
                }
                Status::Online(log) => {
                    state.high_watermark = state
                        .high_watermark
                        .max(log.committed())
                        .max(log.ends().start)
                        .min(log.ends().held)
                }
                Status::Offline(failure) => state.step_down(failure),
                Status::Opening(_) => {}
            }
            state.copy_requests.clear();
            state.verification = Verification::NotBegun;
            let previous = std::mem::replace(&mut state.status, status);
            self.name_peers(state);
            self.lead_if_named(state);
            previous
        };
        if let Status::Opening(backlog) = previous {
            for (batch, acks, acknowledge) in backlog.appends {
                self.append(batch, acks, acknowledge);
            }
        }
        self.opened.notify(usize::MAX);
    }
}
