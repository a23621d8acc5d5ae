//! A machine, and the broker's process on it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::mpsc::UnboundedSender;
use penstock_engine::disk::sim::{Drive, SimClock};
use penstock_metadata::{Image, NodeId};
use penstock_node::lifecycle::Broker;
use penstock_node::partition::PROBE_FILE_NAME;

use crate::state::env::{Context, SimEnv};
use crate::state::tasks::Tasks;

pub(crate) struct Node {
    pub drive: Drive,
    /// How many processes the node has started, which is also the latest one's incarnation.
    pub starts: Cell<u64>,
    /// Whether the disk has been told to give errors.
    pub has_failing_disk: Cell<bool>,
    /// The index of a secondary data folder that is missing when the node starts.
    pub missing_folder: Cell<Option<usize>>,
    /// The data folder's identity. It changes when the disk is wiped.
    pub directory_id: Cell<u128>,
    /// The broker epoch of the last clean stop, as the data folder would record it.
    pub clean_epoch: Cell<Option<i64>>,
    /// How many syncs had failed when the last process ended.
    pub failed_syncs_seen: Cell<u64>,
    pub has_power: Cell<bool>,
    pub process: RefCell<Option<Rc<Process>>>,
}

pub(crate) struct Process {
    pub tasks: Rc<Tasks>,
    pub images: UnboundedSender<Arc<Image>>,
    /// The version of the latest metadata image that has reached the process.
    pub image_version: Cell<Option<u64>>,
    /// Set once the broker has started.
    pub shards: OnceCell<Vec<Rc<Context>>>,
    /// Set once the broker has started, and taken when it begins to stop.
    pub broker: RefCell<Option<Broker<SimEnv>>>,
    /// Whether the broker has closed its connections.
    pub is_closing: Cell<bool>,
}

impl Process {
    pub fn new(tasks: Rc<Tasks>, images: UnboundedSender<Arc<Image>>) -> Process {
        Process {
            tasks,
            images,
            image_version: Cell::default(),
            shards: OnceCell::new(),
            broker: RefCell::default(),
            is_closing: Cell::default(),
        }
    }
}

impl Node {
    pub fn new(id: NodeId, clock: &SimClock, seed: u64) -> Node {
        let drive = Drive::new(clock, seed);
        // A probe's failed sync takes no record, so it must excuse no loss.
        drive.set_scratch_name(PROBE_FILE_NAME);
        Node {
            drive,
            starts: Cell::new(0),
            has_failing_disk: Cell::new(false),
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

    /// The metadata that the node would give a client.
    pub fn image(&self) -> Option<Arc<Image>> {
        Some(self.process()?.shards.get()?[0].view().image.clone())
    }

    pub fn forget_process(&self) {
        if let Some(process) = self.process.take() {
            process.tasks.kill();
        }
    }

    /// Replaces the node's disk with an empty one. The node must not be running.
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
