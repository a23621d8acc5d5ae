//! A machine, and the broker's process on it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use penstock_engine::disk::sim::{Drive, SimClock, SimDisk, Task};
use penstock_metadata::{Image, NodeId};
use penstock_node::coordinator::Coordinators;
use penstock_node::notify::Notify;
use penstock_node::partition::Partitions;
use penstock_node::view::View;
use penstock_protocol::DiskFault;

pub(crate) struct Node {
    pub drive: Drive,
    /// How many processes it has had, which is also the latest one's incarnation.
    pub starts: Cell<u64>,
    /// Whether the disk has been told to give errors.
    pub has_failing_disk: Cell<bool>,
    /// What its probe is to say of the disk.
    pub disk_verdict: Cell<Option<DiskFault>>,
    /// The place of a further data folder that a start doesn't find.
    pub missing_folder: Cell<Option<usize>>,
    /// What the data folder says.
    pub directory_id: Cell<u128>,
    pub clean_epoch: Cell<Option<i64>>,
    pub failed_syncs_seen: Cell<u64>,
    pub has_power: Cell<bool>,
    pub process: RefCell<Option<Rc<Process>>>,
}

#[derive(Default)]
pub(crate) struct Process {
    /// The latest that has reached it.
    pub image: RefCell<Arc<Image>>,
    pub image_changed: Notify,
    pub view: RefCell<View>,
    pub partitions: OnceCell<Partitions<SimDisk>>,
    pub coordinators: OnceCell<Coordinators<SimDisk>>,
    pub is_stopping: Cell<bool>,
    pub is_closing: Cell<bool>,
    pub tasks: RefCell<Vec<Task<()>>>,
    /// `Some` while it is paused.
    pub held_up: RefCell<Option<HeldUp>>,
}

#[derive(Default)]
pub(crate) struct HeldUp {
    pub tasks: Vec<Waker>,
    pub arrivals: Vec<Box<dyn FnOnce()>>,
}

impl Node {
    pub fn new(id: NodeId, clock: &SimClock, seed: u64) -> Node {
        Node {
            drive: Drive::new(clock, seed),
            starts: Cell::new(0),
            has_failing_disk: Cell::new(false),
            disk_verdict: Cell::new(None),
            missing_folder: Cell::new(None),
            directory_id: Cell::new((id.0 as u128) << 32),
            clean_epoch: Cell::new(None),
            failed_syncs_seen: Cell::new(0),
            has_power: Cell::new(true),
            process: RefCell::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.borrow().is_some()
    }

    pub fn has_failed_sync(&self) -> bool {
        self.failed_syncs_seen.get() < self.drive.counts().failed_syncs
    }

    pub fn refuses_connections(&self) -> bool {
        self.has_power.get() && !self.is_running()
    }

    /// The metadata that it would give a client.
    pub fn image(&self) -> Option<Arc<Image>> {
        Some(self.process()?.view.borrow().image.clone())
    }

    pub fn forget_process(&self) {
        if let Some(process) = self.process.take() {
            drop((process.tasks.take(), process.held_up.take()));
        }
    }

    /// Gives it a disk with nothing on it. It must not be running.
    pub fn empty_disk(&self, data_folders: &[String]) {
        for root in data_folders {
            for name in self.drive.names(root) {
                self.drive.delete(format!("{root}{name}"));
            }
        }
        self.directory_id.update(|id| id + 1);
        self.clean_epoch.set(None);
    }

    pub fn process(&self) -> Option<Rc<Process>> {
        self.process.borrow().clone()
    }
}
