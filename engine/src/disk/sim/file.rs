//! A file's bytes: as reads see them, as the disk has them, and the changes in between.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;

const SECTOR_BYTES: usize = 512;

enum Change {
    Write(usize, Bytes),
    /// A write that a failed sync lost. Only the size that it gave the file is left.
    Grow(usize),
    Truncate(usize),
}

impl Change {
    fn apply(&self, image: &mut Vec<u8>) {
        match self {
            Change::Write(position, bytes) => put(image, *position, bytes),
            Change::Grow(end) => grow(image, *end, None),
            Change::Truncate(length) => image.resize(*length, 0),
        }
    }
}

#[derive(Default)]
pub(super) struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// Each change with the moment at which it completed, oldest first.
    unsynced: VecDeque<(u64, Change)>,
    /// Spans the written bytes that haven't been sent to the device. It only decides delays.
    dirty: Range<usize>,
    pub was_ever_synced: bool,
    /// A byte in a bad sector. A power cut forgets it.
    pub unreadable: Option<usize>,
    /// See [`Drive::set_scratch_name`](super::Drive::set_scratch_name).
    pub is_scratch: bool,
}

impl Inode {
    /// A file that is wholly on disk.
    pub fn holding(bytes: Vec<u8>) -> Inode {
        Inode {
            cached: bytes.clone(),
            durable: bytes,
            unsynced: VecDeque::new(),
            dirty: 0..0,
            was_ever_synced: true,
            unreadable: None,
            is_scratch: false,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.cached
    }

    pub fn write(&mut self, moment: u64, position: usize, bytes: Bytes) {
        let end = position + bytes.len();
        self.dirty = match self.dirty.is_empty() {
            true => position..end,
            false => self.dirty.start.min(position)..self.dirty.end.max(end),
        };
        self.change(moment, Change::Write(position, bytes));
    }

    /// Counts the dirty bytes before `end` as sent to the device, and returns their size.
    pub fn take_dirty(&mut self, end: usize) -> usize {
        let size = end.min(self.dirty.end).saturating_sub(self.dirty.start);
        self.dirty.start += size;
        size
    }

    pub fn truncate(&mut self, moment: u64, length: usize) {
        self.change(moment, Change::Truncate(length));
    }

    /// Makes the changes that completed before `submitted` durable.
    pub fn sync(&mut self, submitted: u64) {
        self.was_ever_synced = true;
        while let Some((_, change)) = self.unsynced.pop_front_if(|(at, _)| *at < submitted) {
            change.apply(&mut self.durable);
        }
    }

    pub fn fail_sync(&mut self) {
        for (_, change) in &mut self.unsynced {
            if let Change::Write(position, bytes) = change {
                *change = Change::Grow(*position + bytes.len());
            }
        }
    }

    /// Forgets what only the cache has. Dirty bytes stay, as they do in the kernel.
    pub fn drop_cache(&mut self, position: usize) {
        let mut image = self.durable.clone();
        for (_, change) in &self.unsynced {
            change.apply(&mut image);
        }
        let from = position.min(image.len());
        self.cached[from..].copy_from_slice(&image[from..]);
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let mut image = std::mem::take(&mut self.durable);
        // Mixing the odds from file to file reaches both long intact prefixes and bare files.
        let odds = [0, 50, 90, 100][rng.usize(..4)];
        let mut garbage = rng.bool().then(|| rng.fork());
        let mut size = image.len();
        let mut sizes = vec![image.len()];
        for (_, change) in &self.unsynced {
            match change {
                Change::Write(position, bytes) => {
                    let mut from = *position;
                    let end = position + bytes.len();
                    while from < end {
                        let to = (from + 1).next_multiple_of(SECTOR_BYTES).min(end);
                        if rng.u8(..100) < odds {
                            grow(&mut image, from, garbage.as_mut());
                            put(&mut image, from, &bytes[from - position..to - position]);
                        }
                        sizes.push(size.max(to));
                        from = to;
                    }
                    size = size.max(end);
                }
                Change::Grow(end) => size = size.max(*end),
                Change::Truncate(length) => {
                    size = size.min(*length);
                    if rng.u8(..100) < odds {
                        image.truncate(*length);
                    }
                }
            }
            sizes.push(size);
        }
        let size = [sizes[0], sizes[rng.usize(..sizes.len())], size][rng.usize(..3)];
        grow(&mut image, size, garbage.as_mut());
        image.truncate(size);
        *self = Inode::holding(image);
    }

    fn change(&mut self, moment: u64, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push_back((moment, change));
    }
}

fn put(image: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    grow(image, position, None);
    let (over, beyond) = bytes.split_at(bytes.len().min(image.len() - position));
    image[position..position + over.len()].copy_from_slice(over);
    image.extend_from_slice(beyond);
}

fn grow(image: &mut Vec<u8>, size: usize, garbage: Option<&mut Rng>) {
    if size > image.len() {
        let mut hole = vec![0; size - image.len()];
        if let Some(rng) = garbage {
            rng.fill(&mut hole);
        }
        image.append(&mut hole);
    }
}
