//! One machine's disk, which outlives its processes, and the controls that a test has over it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use super::file::Inode;
use super::folder::{Change, Node, Shared};
use super::{Queue, SimClock, SimDisk};
use crate::disk::Clock;

/// How a drive behaves between crashes.
#[derive(Clone, Debug)]
pub struct Behaviour {
    /// How long an operation other than a sync takes.
    pub delay: RangeInclusive<Duration>,
    /// How long a sync takes.
    pub sync_delay: RangeInclusive<Duration>,
    /// A device whose queue times reads, write-backs and syncs, in place of those delays.
    pub queue: Option<Queue>,
    /// The chance that a read or write is short.
    pub short_chance: f64,
    /// The chance that an operation fails with `EIO`.
    pub error_chance: f64,
    /// Room for the bytes of all files, those that are unlinked but open included.
    pub capacity_bytes: u64,
    /// While this is set, no operation completes.
    pub stuck: bool,
}

impl Default for Behaviour {
    fn default() -> Behaviour {
        Behaviour {
            delay: Duration::from_micros(5)..=Duration::from_micros(300),
            sync_delay: Duration::from_micros(50)..=Duration::from_millis(1),
            queue: None,
            short_chance: 0.1,
            error_chance: 0.0,
            capacity_bytes: u64::MAX,
            stuck: false,
        }
    }
}

/// An operation on a drive: one of the methods of [`Disk`](crate::disk::Disk).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Open,
    Create,
    Read,
    Write,
    WriteBack,
    Sync,
    Truncate,
    DropCache,
    List,
    CreateFolder,
    SyncFolder,
    Rename,
    Remove,
    RemoveFolder,
    FreeBytes,
}

/// An error that can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `EIO`.
    Io,
    /// `ENOSPC`.
    NoSpace,
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> io::Error {
        io::Error::from_raw_os_error(match fault {
            Fault::Io => libc::EIO,
            Fault::NoSpace => libc::ENOSPC,
        })
    }
}

/// What a drive has done since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Operations submitted.
    pub steps: u64,
    /// Syncs of files submitted.
    pub syncs: u64,
    /// Write-backs submitted.
    pub write_backs: u64,
    /// Syncs and write-backs of files that failed.
    pub failed_syncs: u64,
    /// Bytes that reads gave.
    pub bytes_read: u64,
    /// The most files that were open at once.
    pub most_open_files: usize,
}

/// Which operation an injected fault strikes.
#[derive(PartialEq)]
enum Target {
    Step(u64),
    Next(Operation),
}

pub(super) type Effect = Box<dyn FnOnce(&mut State)>;

pub(super) struct State {
    pub rng: Rng,
    pub root: Node,
    pub behaviour: Behaviour,
    pub counts: Counts,
    /// Counts crashes. A process from before the last one sees no more completions.
    pub life: u64,
    /// Rises at each submission and completion, to tell which came first.
    pub moment: u64,
    pub handles: Vec<Weak<Shared<Inode>>>,
    /// The tasks whose operations have completed. They are woken once the state is unborrowed.
    pub to_wake: Vec<Waker>,
    pub scratch_name: Option<&'static str>,
    /// When the device can start another request.
    queued_until: Duration,
    in_flight: BTreeMap<u64, Effect>,
    /// Steps that came due while the drive was stuck.
    overdue: Vec<u64>,
    faults: Vec<(Target, Fault)>,
}

impl State {
    pub fn used_bytes(&self) -> u64 {
        let open = self.handles.iter().filter_map(Weak::upgrade);
        let mut files: Vec<_> = open.map(|file| Rc::clone(&*file)).collect();
        self.root.collect_files(&mut files);
        files.sort_by_key(Rc::as_ptr);
        files.dedup_by_key(|file| Rc::as_ptr(file));
        let sizes = files.iter().map(|file| file.borrow().bytes().len() as u64);
        sizes.sum()
    }

    pub fn free_bytes(&self) -> u64 {
        match self.behaviour.capacity_bytes {
            u64::MAX => u64::MAX,
            capacity => capacity.saturating_sub(self.used_bytes()),
        }
    }

    /// Counts a new operation, and decides whether it fails.
    pub fn admit(&mut self, operation: Operation) -> Option<Fault> {
        self.moment += 1;
        self.counts.steps += 1;
        self.counts.syncs += u64::from(operation == Operation::Sync);
        self.counts.write_backs += u64::from(operation == Operation::WriteBack);
        let targets = [Target::Step(self.counts.steps), Target::Next(operation)];
        match self.faults.iter().position(|(at, _)| targets.contains(at)) {
            Some(planned) => Some(self.faults.remove(planned).1),
            None => (self.rng.f64() < self.behaviour.error_chance).then_some(Fault::Io),
        }
    }

    /// How long an operation takes that moves `bytes` to or from the device.
    fn delay(&mut self, operation: Operation, bytes: usize, now: Duration) -> Duration {
        use Operation::{Read, Sync, SyncFolder, WriteBack};
        let range = match (operation, self.behaviour.queue) {
            (Read | WriteBack | Sync | SyncFolder, Some(queue)) => {
                self.queued_until = self.queued_until.max(now) + queue.service_time(bytes);
                return self.queued_until - now + queue.latency;
            }
            (Sync | SyncFolder, None) => &self.behaviour.sync_delay,
            _ => &self.behaviour.delay,
        };
        let nanos = range.start().as_nanos() as u64..=range.end().as_nanos() as u64;
        Duration::from_nanos(self.rng.u64(nanos))
    }

    fn complete(&mut self, step: u64) {
        if self.behaviour.stuck {
            self.overdue.push(step);
        } else if let Some(effect) = self.in_flight.remove(&step) {
            self.moment += 1;
            effect(self);
        }
    }
}

/// Wakes the tasks whose operations have completed, in the order of completion.
fn wake_completed(state: &RefCell<State>) {
    let wakers = std::mem::take(&mut state.borrow_mut().to_wake);
    wakers.into_iter().for_each(Waker::wake);
}

/// A disk with one file system, whose root is `/`. Clones control the same disk.
///
/// The methods that take a path act at once, count as no step, and panic if it leads nowhere.
#[derive(Clone)]
pub struct Drive {
    pub(super) clock: SimClock,
    pub(super) state: Shared<State>,
}

impl Drive {
    /// An empty drive.
    pub fn new(clock: &SimClock, seed: u64) -> Drive {
        let state = State {
            rng: Rng::with_seed(seed),
            root: Node::Folder(Rc::default()),
            behaviour: Behaviour::default(),
            counts: Counts::default(),
            life: 0,
            moment: 0,
            handles: Vec::new(),
            to_wake: Vec::new(),
            scratch_name: None,
            queued_until: Duration::ZERO,
            in_flight: BTreeMap::new(),
            overdue: Vec::new(),
            faults: Vec::new(),
        };
        Drive {
            clock: clock.clone(),
            state: Rc::new(RefCell::new(state)),
        }
    }

    /// The disk as the running process sees it. It works until the next kill or power cut.
    pub fn attach(&self) -> SimDisk {
        SimDisk::new(self.clone())
    }

    /// Changes how the drive behaves from now on.
    pub fn configure(&self, change: impl FnOnce(&mut Behaviour)) {
        let mut behaviour = self.state.borrow().behaviour.clone();
        change(&mut behaviour);
        self.state.borrow_mut().behaviour = behaviour;
        let overdue = std::mem::take(&mut self.state.borrow_mut().overdue);
        for step in overdue {
            self.state.borrow_mut().complete(step);
        }
        wake_completed(&self.state);
    }

    /// Fails the operation that brings [`Counts::steps`] to `step`.
    pub fn fail_step(&self, step: u64, fault: Fault) {
        let faults = &mut self.state.borrow_mut().faults;
        faults.push((Target::Step(step), fault));
    }

    /// Fails the next operation of this kind to be submitted.
    pub fn fail_next(&self, operation: Operation, fault: Fault) {
        let faults = &mut self.state.borrow_mut().faults;
        faults.push((Target::Next(operation), fault));
    }

    /// Files that are created with this name hold nothing of worth. Their syncs take time and may
    /// fail by chance, but aren't counted, and a fault that is planned for a sync spares them.
    pub fn set_scratch_name(&self, name: &'static str) {
        self.state.borrow_mut().scratch_name = Some(name);
    }

    /// Calls off the faults that haven't struck yet.
    pub fn forget_faults(&self) {
        self.state.borrow_mut().faults.clear();
    }

    /// Kills the process. Its operations never complete, and its tasks are the caller's to drop.
    pub fn kill(&self) {
        let mut borrowed = self.state.borrow_mut();
        let state = &mut *borrowed;
        state.life += 1;
        let mut effects: Vec<_> = std::mem::take(&mut state.in_flight).into_values().collect();
        state.rng.shuffle(&mut effects);
        for effect in effects {
            if state.rng.bool() && !state.behaviour.stuck {
                state.moment += 1;
                effect(state);
            }
        }
        state.handles.clear();
        drop(borrowed);
        wake_completed(&self.state);
    }

    /// Kills the process, and loses any part of what is unsynced.
    pub fn cut_power(&self) {
        self.kill();
        let state = &mut *self.state.borrow_mut();
        state.root.cut_power(&mut state.rng);
    }

    /// What the drive has done so far.
    pub fn counts(&self) -> Counts {
        self.state.borrow().counts
    }

    /// How many operations have been submitted and haven't completed.
    pub fn in_flight(&self) -> usize {
        self.state.borrow().in_flight.len()
    }

    /// How many files are open.
    pub fn open_files(&self) -> usize {
        let handles = &self.state.borrow().handles;
        handles.iter().filter(|it| it.strong_count() > 0).count()
    }

    /// How much of the capacity is taken.
    pub fn used_bytes(&self) -> u64 {
        self.state.borrow().used_bytes()
    }

    /// The names in a folder, in order.
    pub fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let found = self.state.borrow().root.find(folder.as_ref());
        let entries = found
            .and_then(Node::folder)
            .expect("a folder")
            .borrow()
            .list();
        entries.into_iter().map(|(name, _)| name).collect()
    }

    /// A file's bytes as a read would give them, or `None` if there is no such file.
    pub fn contents(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let found = self.state.borrow().root.find(path.as_ref());
        Some(found.and_then(Node::file).ok()?.borrow().bytes().to_vec())
    }

    /// Durably sets a file's bytes. If that creates the file, it also syncs its folder.
    pub fn overwrite(&self, path: impl AsRef<Path>, bytes: Vec<u8>) {
        let found = self.state.borrow().root.find(path.as_ref());
        let inode = RefCell::new(Inode::holding(bytes));
        match found.and_then(Node::file) {
            Ok(file) => file.swap(&inode),
            Err(_) => self.set_name(path.as_ref(), Some(Node::File(Rc::new(inode)))),
        }
    }

    /// Makes every read that includes the file's byte at `position` fail with `EIO`.
    pub fn spoil(&self, path: impl AsRef<Path>, position: usize) {
        let found = self.state.borrow().root.find(path.as_ref());
        let file = found.and_then(Node::file).expect("a file");
        file.borrow_mut().unreadable = Some(position);
    }

    /// Unlinks a file or folder, and syncs the folder that held it.
    pub fn delete(&self, path: impl AsRef<Path>) {
        self.set_name(path.as_ref(), None);
    }

    fn set_name(&self, path: &Path, node: Option<Node>) {
        let (folder, name) = self.state.borrow().root.parent(path).expect("a folder");
        folder.borrow_mut().change(0, Change(name, node));
        folder.borrow_mut().sync(u64::MAX);
    }

    /// Has the operation that was admitted last take effect after its delay.
    pub(super) fn schedule(&self, operation: Operation, bytes: usize, effect: Effect) {
        let state = &mut *self.state.borrow_mut();
        let delay = state.delay(operation, bytes, self.clock.now());
        let step = state.counts.steps;
        let shared = self.state.clone();
        state.in_flight.insert(step, effect);
        self.clock.after(delay, move || {
            shared.borrow_mut().complete(step);
            wake_completed(&shared);
        });
    }
}
