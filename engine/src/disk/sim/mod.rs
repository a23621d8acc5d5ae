//! A seeded simulated disk, with the virtual clock and the executor that drive it.
//!
//! This module is for tests and simulators. **It is not a stable API.**
//!
//! # Fault model
//!
//! - An operation takes effect when it completes, after a seeded delay, so operations that are in
//!   flight together complete in any order. Dropping its future doesn't stop it.
//! - A sync covers only what completed before it was submitted. A file's sync covers its bytes and
//!   size, and its folder's sync covers its name.
//! - Reads and writes may be short. Any operation may fail with `EIO` or `ENOSPC`, and then has no
//!   effect. Writes and creations also fail once the capacity is used up.
//! - A failed sync or write-back of a file loses its unsynced bytes. Reads show them until the
//!   cache is dropped, and a second sync succeeds.
//! - A **kill** ends the process. Each operation in flight happens or doesn't. The cache stays, and
//!   what was unsynced stays unsynced.
//! - A **power cut** is a kill that also takes the cache. Each 512-byte sector of each unsynced
//!   write, each unsynced truncation and each unsynced change of a name survives or doesn't. A
//!   file gets any size that it has had since its last sync, with zeros or garbage in the holes. A
//!   file that was never synced may vanish though its name was. A rename is atomic.
//! - Synced bytes never change by themselves. [`Drive::overwrite`] stands in for decay.
//!
//! One [`Executor`] and its [`SimClock`] can serve any number of [`Drive`]s. The same seeds and
//! the same calls give the same run.

mod clock;
mod drive;
mod executor;
mod file;
mod folder;
mod process;
mod queue;

pub use clock::SimClock;
pub use drive::{Behaviour, Counts, Drive, Fault, Operation};
pub use executor::{Executor, Task};
pub use process::{SimDisk, SimFile};
pub use queue::Queue;
