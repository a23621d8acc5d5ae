//! A partition on the shard that owns it: its log, and the requests that wait for it.
//!
//! This broker is each partition's only replica, so the high watermark is what its log holds, and
//! `acks=1` and `acks=all` are answered at the same moment.

mod folders;
mod life;
mod table;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use event_listener::Event;
use penstock_engine::disk::CompioDisk;
use penstock_engine::format::Batch;
use penstock_engine::{Appended, Error, LeaderEpoch, Offset};

use crate::bell::Bell;
use crate::failure::Failure;
use crate::metadata::PartitionId;

pub(crate) use table::Partitions;

pub(crate) type Log = penstock_engine::Log<CompioDisk>;
pub(crate) type Store = penstock_engine::Store<CompioDisk>;

/// A batch that may be acknowledged.
pub(crate) struct Stored {
    pub place: Appended,
    pub log_start: Offset,
}

pub(crate) type Acknowledge = Box<dyn FnOnce(Result<Stored, Failure>)>;

enum Status {
    /// Being recovered or created. Appends wait here, in order.
    Opening(Vec<(Batch, Acknowledge)>),
    Online(Rc<Log>),
    Offline(Failure),
}

/// What the shard wants of a partition's task.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Serve,
    Close,
    Delete,
}

pub(crate) struct Partition {
    id: PartitionId,
    /// `<topic>-<number>`, which is also the name of the folder.
    name: String,
    leader_epoch: Cell<LeaderEpoch>,
    status: RefCell<Status>,
    /// Tells of a change of `status` or `fate`.
    changed: Event,
    fate: Cell<Fate>,
    /// Appends that the log doesn't hold yet, in offset order.
    unheld: RefCell<VecDeque<(Appended, Acknowledge)>>,
    /// Fetches to ring, once, when the high watermark moves or the partition goes offline.
    watchers: RefCell<Vec<Weak<Bell>>>,
}

impl Partition {
    fn new(id: PartitionId, name: String, leader_epoch: LeaderEpoch) -> Partition {
        Partition {
            id,
            name,
            leader_epoch: Cell::new(leader_epoch),
            status: RefCell::new(Status::Opening(Vec::new())),
            changed: Event::new(),
            fate: Cell::new(Fate::Serve),
            unheld: RefCell::default(),
            watchers: RefCell::default(),
        }
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch.get()
    }

    /// Appends a validated batch, and calls `acknowledge` once it is held or has failed. A retry
    /// is acknowledged when its original is held.
    pub fn append(&self, batch: Batch, acknowledge: Acknowledge) {
        let log = match &mut *self.status.borrow_mut() {
            Status::Opening(backlog) => return backlog.push((batch, acknowledge)),
            Status::Offline(failure) => return acknowledge(Err(failure.clone())),
            Status::Online(log) => log.clone(),
        };
        let ends = log.ends();
        match log.append(batch, self.leader_epoch()) {
            Err(error) => acknowledge(Err(error.into())),
            Ok(place) if place.next_offset <= ends.held => {
                acknowledge(Ok(Stored {
                    place,
                    log_start: ends.start,
                }));
            }
            Ok(place) => {
                let mut unheld = self.unheld.borrow_mut();
                let at =
                    unheld.partition_point(|(other, _)| other.next_offset <= place.next_offset);
                unheld.insert(at, (place, acknowledge));
            }
        }
    }

    /// The log once it is open, for a client that believes in `leader_epoch` (−1 for any).
    pub async fn log(&self, leader_epoch: i32) -> Result<Rc<Log>, Failure> {
        let (theirs, ours) = (LeaderEpoch(leader_epoch), self.leader_epoch());
        if leader_epoch != -1 && theirs != ours {
            return Err(if theirs < ours {
                Failure::FencedLeaderEpoch
            } else {
                Failure::UnknownLeaderEpoch
            });
        }
        loop {
            match &*self.status.borrow() {
                Status::Opening(_) => {}
                Status::Online(log) => return Ok(log.clone()),
                Status::Offline(failure) => return Err(failure.clone()),
            }
            self.changed.listen().await;
        }
    }

    /// Consumers see the records below this. It is −1 unless the log is open.
    pub fn high_watermark(&self) -> Offset {
        self.open_log().map_or(Offset(-1), |log| log.ends().held)
    }

    /// Rings `bell` when the high watermark is no longer `seen`.
    pub fn watch(&self, seen: Offset, bell: &Rc<Bell>) {
        if self.high_watermark() != seen {
            return bell.ring();
        }
        let mut watchers = self.watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
        }
        watchers.push(Rc::downgrade(bell));
    }

    /// What a client is told of a failed read.
    pub fn read_failure(&self, error: Error) -> Failure {
        match error {
            Error::OutOfRange => Failure::OffsetOutOfRange,
            Error::Stopped => self.offline_failure(),
            other => {
                tracing::error!("can't read partition {}: {other}", self.name);
                Failure::Storage
            }
        }
    }

    fn open_log(&self) -> Option<Rc<Log>> {
        match &*self.status.borrow() {
            Status::Online(log) => Some(log.clone()),
            _ => None,
        }
    }

    fn offline_failure(&self) -> Failure {
        match self.fate.get() {
            Fate::Serve => Failure::Storage,
            Fate::Close | Fate::Delete => Failure::NotLeader,
        }
    }

    fn on_held(&self, log: &Log) {
        let ends = log.ends();
        let is_held = |(place, _): &mut (Appended, _)| place.next_offset <= ends.held;
        while let Some((place, acknowledge)) = self.unheld.borrow_mut().pop_front_if(is_held) {
            acknowledge(Ok(Stored {
                place,
                log_start: ends.start,
            }));
        }
        self.ring_watchers();
    }

    fn set_status(&self, status: Status) {
        if let Status::Offline(failure) = &status {
            for (_, acknowledge) in self.unheld.take() {
                acknowledge(Err(failure.clone()));
            }
        }
        if let Status::Opening(backlog) = self.status.replace(status) {
            for (batch, acknowledge) in backlog {
                self.append(batch, acknowledge);
            }
        }
        self.changed.notify(usize::MAX);
        self.ring_watchers();
    }

    fn ring_watchers(&self) {
        for bell in self
            .watchers
            .borrow_mut()
            .drain(..)
            .filter_map(|watcher| watcher.upgrade())
        {
            bell.ring();
        }
    }
}
