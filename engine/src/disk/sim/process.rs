//! A drive as one process sees it: the [`Disk`] and [`Clock`] that the engine runs on.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use local_waker::LocalWaker;
use send_wrapper::SendWrapper;

use super::drive::State;
use super::file::Inode;
use super::folder::{Change, Node, Shared};
use super::{Drive, Fault, Operation};
use crate::disk::{Clock, Disk};

/// The most buffers that the kernel takes in one write.
const MAX_BUFFERS: usize = 1024;

/// Where an operation's outcome is left for the future that awaits it.
struct Completion<T> {
    outcome: Cell<Option<T>>,
    waker: LocalWaker,
}

/// See [`Drive::attach`]. Once its process has crashed, its operations and sleeps never complete.
#[derive(Clone)]
pub struct SimDisk {
    drive: Drive,
    life: u64,
}

/// An open file of a [`SimDisk`]. It is `Send`, as a real file is, but panics on another thread.
#[derive(Clone)]
pub struct SimFile(SendWrapper<Rc<Shared<Inode>>>);

impl SimFile {
    /// What a socket that refers to these bytes would send now. Those that were cut off are zeros.
    pub fn pages(&self, position: u64, length: u32) -> Vec<u8> {
        let inode = self.0.borrow();
        let length = length as usize;
        let rest = inode.bytes().get(position as usize..).unwrap_or_default();
        let mut bytes = rest[..length.min(rest.len())].to_vec();
        bytes.resize(length, 0);
        bytes
    }
}

impl std::fmt::Debug for SimFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SimFile({} bytes)", self.0.borrow().bytes().len())
    }
}

impl SimDisk {
    pub(super) fn new(drive: Drive) -> SimDisk {
        let life = drive.state.borrow().life;
        SimDisk { drive, life }
    }

    fn is_alive(&self) -> bool {
        self.drive.state.borrow().life == self.life
    }

    /// Submits an operation that has no effect if it fails.
    async fn submit<T: 'static>(
        &self,
        operation: Operation,
        effect: impl FnOnce(&mut State) -> io::Result<T> + 'static,
    ) -> io::Result<T> {
        self.transfer(operation, 0, |state, fault| match fault {
            Some(fault) => Err(fault.into()),
            None => effect(state),
        })
        .await
    }

    /// Sends a file's dirty bytes before `end` to the device. A failure loses all that is unsynced.
    async fn send_dirty(
        &self,
        operation: Operation,
        file: &SimFile,
        end: usize,
        effect: impl FnOnce(&mut Inode) + 'static,
    ) -> io::Result<()> {
        let file = file.clone();
        let bytes = file.0.borrow_mut().take_dirty(end);
        let send = move |state: &mut State, fault: Option<Fault>| {
            let Some(fault) = fault else {
                effect(&mut file.0.borrow_mut());
                return Ok(());
            };
            state.counts.failed_syncs += 1;
            file.0.borrow_mut().fail_sync();
            Err(fault.into())
        };
        self.transfer(operation, bytes, send).await
    }

    /// Submits an operation that moves `bytes` to or from the device, and may meet a fault.
    async fn transfer<T: 'static>(
        &self,
        operation: Operation,
        bytes: usize,
        effect: impl FnOnce(&mut State, Option<Fault>) -> T + 'static,
    ) -> T {
        if !self.is_alive() {
            return pending().await;
        }
        let fault = self.drive.state.borrow_mut().admit(operation);
        let slot = Rc::new(Completion {
            outcome: Cell::new(None),
            waker: LocalWaker::new(),
        });
        let filled = slot.clone();
        let complete = move |state: &mut State| {
            filled.outcome.set(Some(effect(state, fault)));
            state.to_wake.extend(filled.waker.take());
        };
        self.drive.schedule(operation, bytes, Box::new(complete));
        poll_fn(|context| match slot.outcome.take() {
            Some(outcome) if self.is_alive() => Poll::Ready(outcome),
            _ => {
                slot.waker.register(context.waker());
                Poll::Pending
            }
        })
        .await
    }

    /// A moment after all that has completed, and before all that hasn't.
    fn next_moment(&self) -> u64 {
        self.drive.state.borrow().moment + 1
    }
}

impl State {
    fn open(&mut self, inode: Shared<Inode>) -> SimFile {
        let file = Rc::new(inode);
        self.handles.retain(|handle| handle.strong_count() > 0);
        self.handles.push(Rc::downgrade(&file));
        self.counts.most_open_files = self.counts.most_open_files.max(self.handles.len());
        SimFile(SendWrapper::new(file))
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<()> {
        let (folder, name) = self.root.parent(path)?;
        if folder.borrow().get(&name).is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        } else if self.free_bytes() == 0 {
            return Err(Fault::NoSpace.into());
        }
        let change = Change(name, Some(node));
        folder.borrow_mut().change(self.moment, change);
        Ok(())
    }

    fn unlink(&mut self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.root.parent(path)?;
        folder.borrow_mut().change(self.moment, Change(name, None));
        Ok(())
    }

    fn maybe_short(&mut self, length: usize) -> usize {
        if length > 1 && self.rng.f64() < self.behaviour.short_chance {
            self.rng.usize(1..length)
        } else {
            length
        }
    }
}

impl Disk for SimDisk {
    type File = SimFile;

    async fn open(&self, path: &Path) -> io::Result<SimFile> {
        let path = path.to_owned();
        let open = move |state: &mut State| Ok(state.open(state.root.find(&path)?.file()?));
        self.submit(Operation::Open, open).await
    }

    async fn create(&self, path: &Path) -> io::Result<SimFile> {
        let path = path.to_owned();
        let create = move |state: &mut State| {
            if let Ok(existing) = state.root.find(&path) {
                let inode = existing.file()?;
                inode.borrow_mut().truncate(state.moment, 0);
                return Ok(state.open(inode));
            }
            let inode = Shared::<Inode>::default();
            inode.borrow_mut().is_scratch = state.scratch_name.is_some_and(|it| path.ends_with(it));
            state.add(&path, Node::File(inode.clone()))?;
            Ok(state.open(inode))
        };
        self.submit(Operation::Create, create).await
    }

    async fn read(&self, file: &SimFile, position: u64, length: usize) -> io::Result<Bytes> {
        let file = file.clone();
        let size = file.0.borrow().bytes().len();
        let bytes = length.min(size.saturating_sub(position as usize));
        let read = move |state: &mut State, fault: Option<Fault>| {
            fault.map_or(Ok(()), Err)?;
            let inode = file.0.borrow();
            let wanted = position as usize..position as usize + length;
            if inode.unreadable.is_some_and(|it| wanted.contains(&it)) {
                return Err(Fault::Io.into());
            }
            let rest = inode.bytes().get(position as usize..).unwrap_or_default();
            let length = state.maybe_short(length.min(rest.len()));
            state.counts.bytes_read += length as u64;
            Ok(Bytes::copy_from_slice(&rest[..length]))
        };
        self.transfer(Operation::Read, bytes, read).await
    }

    async fn write(
        &self,
        file: &SimFile,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)> {
        let file = file.clone();
        let write = move |state: &mut State| {
            if buffers.len() > MAX_BUFFERS {
                return Err(ErrorKind::InvalidInput.into());
            }
            let mut bytes = buffers.concat();
            let size = file.0.borrow().bytes().len() as u64;
            let room = (size.saturating_add(state.free_bytes())).saturating_sub(position);
            if room == 0 {
                return Err(Fault::NoSpace.into());
            }
            let length = room.min(state.maybe_short(bytes.len()) as u64) as usize;
            bytes.truncate(length);
            let mut inode = file.0.borrow_mut();
            inode.write(state.moment, position as usize, bytes.into());
            Ok((length, buffers))
        };
        self.submit(Operation::Write, write).await
    }

    async fn write_back(&self, file: &SimFile, range: Range<u64>) -> io::Result<()> {
        self.send_dirty(Operation::WriteBack, file, range.end as usize, |_| {})
            .await
    }

    async fn prefetch(&self, _: &SimFile, range: Range<u64>) {
        // No cache is modelled, so all that this can show is its place in a queue.
        if self.drive.state.borrow().behaviour.queue.is_some() {
            let bytes = range.end - range.start;
            let count = move |state: &mut State, _| state.counts.bytes_read += bytes;
            self.transfer(Operation::Read, bytes as usize, count).await;
        }
    }

    async fn sync(&self, file: &SimFile) -> io::Result<()> {
        if file.0.borrow().is_scratch {
            return self.submit(Operation::SyncFolder, |_| Ok(())).await;
        }
        let submitted = self.next_moment();
        let sync = move |inode: &mut Inode| inode.sync(submitted);
        self.send_dirty(Operation::Sync, file, usize::MAX, sync)
            .await
    }

    async fn truncate(&self, file: &SimFile, length: u64) -> io::Result<()> {
        let file = file.clone();
        let truncate = move |state: &mut State| {
            file.0.borrow_mut().truncate(state.moment, length as usize);
            Ok(())
        };
        self.submit(Operation::Truncate, truncate).await
    }

    async fn drop_cache(&self, file: &SimFile, position: u64) -> io::Result<()> {
        let file = file.clone();
        let drop_cache = move |_: &mut State| {
            file.0.borrow_mut().drop_cache(position as usize);
            Ok(())
        };
        self.submit(Operation::DropCache, drop_cache).await
    }

    async fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>> {
        let folder = folder.to_owned();
        let list = move |state: &mut State| {
            let mut entries = state.root.find(&folder)?.folder()?.borrow().list();
            state.rng.shuffle(&mut entries);
            Ok(entries)
        };
        self.submit(Operation::List, list).await
    }

    async fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let folder = folder.to_owned();
        let create = move |state: &mut State| state.add(&folder, Node::Folder(Rc::default()));
        self.submit(Operation::CreateFolder, create).await
    }

    async fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let folder = folder.to_owned();
        let submitted = self.next_moment();
        let sync = move |state: &mut State| {
            let folder = state.root.find(&folder)?.folder()?;
            folder.borrow_mut().sync(submitted);
            Ok(())
        };
        self.submit(Operation::SyncFolder, sync).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a rename stays in its folder");
        let from = from.to_owned();
        let to = to.to_owned();
        let rename = move |state: &mut State| {
            let node = state.root.find(&from)?;
            let (folder, name) = state.root.parent(&to)?;
            if let Ok(Node::Folder(replaced)) = state.root.find(&to)
                && !replaced.borrow().list().is_empty()
            {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            let change = Change(name, Some(node));
            folder.borrow_mut().change(state.moment, change);
            Ok(())
        };
        self.submit(Operation::Rename, rename).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        let remove = move |state: &mut State| {
            state.root.find(&path)?.file()?;
            state.unlink(&path)
        };
        self.submit(Operation::Remove, remove).await
    }

    async fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        let path = folder.to_owned();
        let remove = move |state: &mut State| {
            let folder = state.root.find(&path)?.folder()?;
            folder.borrow_mut().empty(state.moment);
            state.unlink(&path)
        };
        self.submit(Operation::RemoveFolder, remove).await
    }

    async fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        self.submit(Operation::FreeBytes, |state| Ok(state.free_bytes()))
            .await
    }
}

impl Clock for SimDisk {
    fn now(&self) -> Duration {
        self.drive.clock.now()
    }

    fn unix_ms(&self) -> i64 {
        self.drive.clock.unix_ms()
    }

    async fn sleep(&self, duration: Duration) {
        self.drive.clock.sleep(duration).await;
        if !self.is_alive() {
            pending().await
        }
    }
}
