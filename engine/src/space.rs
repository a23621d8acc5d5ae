//! Refuses appends before the disk fills.
//!
//! Asking the file system on every append would be too slow, so each measurement grants the store
//! a share of the room, and appends spend it. An idle store measures nothing, unless it is short
//! of room: it would otherwise refuse the first append after room was made.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use crate::StoreConfig;
use crate::disk::{Clock, Disk};
use crate::signal::Signal;

/// How long a measurement is trusted while appends arrive.
const TRUSTED_FOR: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Space {
    /// The store's share of the free space at the last measurement.
    granted: Cell<u64>,
    /// The share for appends that may use part of the reserve.
    granted_with_reserve: Cell<u64>,
    spent: Cell<u64>,
    /// Bytes that were accepted and aren't written yet, which the file system doesn't know of.
    unwritten: Cell<u64>,
    /// The size of the last append that was refused, until there is room for it.
    refused_bytes: Cell<u64>,
    is_measurement_wanted: Cell<bool>,
    signal: Signal,
}

impl Space {
    /// Reserves disk space for an append. Returns false if there isn't enough.
    pub fn take(&self, bytes: usize, uses_reserve: bool) -> bool {
        let fits = self.take_without_waking(bytes, uses_reserve);
        self.request_measurement();
        fits
    }

    /// Like [`Space::take`], for a caller that has a `RefCell` borrowed. It must call
    /// [`Space::request_measurement`] when the borrow has ended.
    pub fn take_without_waking(&self, bytes: usize, uses_reserve: bool) -> bool {
        let spent = self.spent.get() + bytes as u64;
        let granted = if uses_reserve {
            &self.granted_with_reserve
        } else {
            &self.granted
        };
        let fits = spent <= granted.get();
        if fits {
            self.spent.set(spent);
            self.unwritten.update(|unwritten| unwritten + bytes as u64);
        } else {
            self.refused_bytes.set(bytes as u64);
        }
        fits
    }

    /// Has the free space measured again, which may wake the store's task.
    pub fn request_measurement(&self) {
        if !self.is_measurement_wanted.replace(true) || self.is_half_spent() {
            self.signal.notify();
        }
    }

    /// How much more the store may append, as far as it knows.
    pub fn left(&self) -> u64 {
        self.granted.get().saturating_sub(self.spent.get())
    }

    /// Notes that bytes which were taken are now written, or never will be.
    pub fn clear_unwritten(&self, bytes: usize) {
        self.unwritten.update(|unwritten| unwritten - bytes as u64);
    }

    pub async fn measure<D: Disk>(&self, disk: &D, root: &Path, config: &StoreConfig) {
        let unwritten = self.unwritten.get();
        let spent_before = self.spent.get();
        self.is_measurement_wanted.set(false);
        let free = disk.free_bytes(root).await.unwrap_or_else(|error| {
            tracing::warn!(
                path = %root.display(),
                "can't measure the free space of {}: {error}",
                root.display()
            );
            // Refusing appends would keep a log on a dead disk from failing, and so from moving.
            u64::MAX
        });
        let taken = unwritten + self.spent.get() - spent_before;
        let grant = |reserve| {
            (free.saturating_sub(reserve) / u64::from(config.sharers.max(1))).saturating_sub(taken)
        };
        self.granted.set(grant(config.reserved_bytes));
        self.granted_with_reserve
            .set(grant(config.reserved_bytes / 2));
        self.spent.set(0);
        if self.granted.get() > self.refused_bytes.get() {
            self.refused_bytes.set(0);
        } else {
            self.is_measurement_wanted.set(true);
        }
    }

    /// Completes when the last measurement should be replaced.
    pub async fn outdated<C: Clock>(&self, clock: &C) {
        self.signal
            .until_or(clock.sleep(TRUSTED_FOR), || self.is_half_spent())
            .await;
        self.signal
            .until(|| self.is_measurement_wanted.get() || self.is_half_spent())
            .await;
    }

    fn is_half_spent(&self) -> bool {
        self.spent.get() > self.granted.get() / 2
    }
}
