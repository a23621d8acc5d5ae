//! The [`Replica`] type. The other files of this module each add the methods for one job.

use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use penstock_config::TopicConfig;
use penstock_engine::{LeaderEpoch, Log, Offset};
use penstock_metadata::{self as metadata, PartitionId};
use penstock_replication::Leader;

use super::cell::StateCell;
use super::shared::SharedState;
use super::state::State;
use crate::env::Env;
use crate::notify::Notify;

/// This node's replica of a partition.
pub struct Replica<E: Env> {
    pub(super) id: PartitionId,
    /// `<topic>-<number>`, which is also the name of the folder.
    pub(super) name: String,
    /// The index of its data folder in `LogDirs::present`, or why that isn't known.
    pub(super) log_dir: Result<usize, String>,
    pub(super) shared: Rc<SharedState<E>>,
    pub(super) state: StateCell<E::Disk>,
    /// Wakes the partition's task.
    pub(super) notify: Rc<Notify>,
    /// Tells readers that the status, the role or the state of the disk has changed.
    pub(super) opened: Event,
}

impl<E: Env> Replica<E> {
    pub(super) fn new(
        id: PartitionId,
        log_dir: Result<usize, String>,
        name: String,
        shared: Rc<SharedState<E>>,
        metadata: metadata::Partition,
        config: Result<TopicConfig, String>,
    ) -> Replica<E> {
        let state = State::new(metadata, config, shared.now());
        Replica {
            id,
            name,
            log_dir,
            shared,
            state: StateCell::new(state),
            notify: Rc::default(),
            opened: Event::new(),
        }
    }

    /// The index of its data folder in [`LogDirs::present`](super::LogDirs::present).
    pub fn log_dir(&self) -> Option<usize> {
        self.log_dir.as_ref().ok().copied()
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

    /// The log, if it is open, whatever this replica's role.
    pub fn open_log(&self) -> Option<Rc<Log<E::Disk>>> {
        self.state.borrow().log().cloned()
    }

    pub fn now(&self) -> Duration {
        self.shared.now()
    }
}
