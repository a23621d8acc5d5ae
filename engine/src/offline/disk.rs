//! A [`Disk`] of plain blocking calls, which needs no runtime and can be barred from writing.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use crate::disk::Disk;

#[derive(PartialEq)]
pub(super) enum BlockingDisk {
    ReadOnly,
    Writable,
}

/// Runs work that waits for nothing but a [`BlockingDisk`] disk.
pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    let mut task = Context::from_waker(Waker::noop());
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut task) {
            return outcome;
        }
    }
}

impl BlockingDisk {
    fn may_write(&self) -> io::Result<()> {
        match self {
            BlockingDisk::ReadOnly => Err(ErrorKind::ReadOnlyFilesystem.into()),
            BlockingDisk::Writable => Ok(()),
        }
    }
}

impl Disk for BlockingDisk {
    type File = Rc<File>;

    async fn open(&self, path: &Path) -> io::Result<Rc<File>> {
        let writes = *self == BlockingDisk::Writable;
        File::options()
            .read(true)
            .write(writes)
            .open(path)
            .map(Rc::new)
    }

    async fn create(&self, path: &Path) -> io::Result<Rc<File>> {
        self.may_write()?;
        File::create(path).map(Rc::new)
    }

    async fn read(&self, file: &Rc<File>, position: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        let read = file.read_at(&mut bytes, position)?;
        bytes.truncate(read);
        Ok(bytes.into())
    }

    async fn write(
        &self,
        file: &Rc<File>,
        position: u64,
        buffers: Vec<Bytes>,
    ) -> io::Result<(usize, Vec<Bytes>)> {
        let bytes = buffers.concat();
        file.write_all_at(&bytes, position)?;
        Ok((bytes.len(), buffers))
    }

    async fn sync(&self, file: &Rc<File>) -> io::Result<()> {
        file.sync_data()
    }

    async fn truncate(&self, file: &Rc<File>, length: u64) -> io::Result<()> {
        file.set_len(length)
    }

    async fn drop_cache(&self, file: &Rc<File>, position: u64) -> io::Result<()> {
        Ok(rustix::fs::fadvise(
            file,
            position,
            None,
            rustix::fs::Advice::DontNeed,
        )?)
    }

    async fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            match entry.path().metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => files.push((entry.file_name().to_string_lossy().into(), found?.len())),
            }
        }
        Ok(files)
    }

    async fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.may_write().and_then(|()| fs::create_dir(folder))
    }

    async fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.may_write().and_then(|()| fs::rename(from, to))
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.may_write().and_then(|()| fs::remove_file(path))
    }

    async fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.may_write().and_then(|()| fs::remove_dir_all(folder))
    }

    async fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(folder)?;
        Ok(volume.f_bavail * volume.f_frsize)
    }
}
