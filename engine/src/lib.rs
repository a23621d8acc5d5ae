//! Partition logs of Kafka record batches on one core.
//!
//! A [`Store`] opens a [`Log`] for each partition. Neither is `Send`: a thread owns them, and
//! polls their `run` futures on whatever executor it has. All file I/O and all time go through the
//! [`disk`] traits, so the same code runs on io_uring and under simulation.
//!
//! ```
//! use penstock_engine::disk::CompioDisk;
//! use penstock_engine::format::{Batch, BatchBuilder, Compression};
//! use penstock_engine::{LeaderEpoch, LogConfig, Store, StoreConfig};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (root, topic_id) = (folder.path().to_owned(), uuid::Uuid::new_v4());
//! compio::runtime::Runtime::new()?.block_on(async {
//!     let disk = CompioDisk::for_current_runtime();
//!     let store = Store::new(disk, root, StoreConfig::default()).await;
//!     let log = store.open("events-0", topic_id, LeaderEpoch(0), LogConfig::default()).await?;
//!
//!     let mut bytes = BatchBuilder::new(Compression::None).push(0, None, Some(b"hello")).finish();
//!     let batch = Batch::split(&mut bytes)?.expect("a whole batch");
//!     let appended = log.append(batch, LeaderEpoch(0))?;
//!
//!     log.run(|| log.close()).await?;
//!     assert_eq!(log.ends().synced, appended.next_offset);
//!     Ok::<_, Box<dyn std::error::Error>>(())
//! })?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod checkpoint;
mod checksum;
mod cleanup;
mod config;
mod counters;
pub mod disk;
mod epochs;
mod error;
pub mod format;
mod histogram;
mod identity;
mod ids;
mod journal;
mod log;
pub mod offline;
mod placeholder;
mod producers;
mod recovery;
mod scheduler;
mod segment;
mod side_file;
mod signal;
mod snapshot;
mod space;
mod store;
mod transactions;
mod volume;

pub use cleanup::Cleanup;
pub use config::{Compaction, FlushPolicy, LogConfig, StoreConfig};
pub use counters::{Counters, Syncs};
pub use error::Error;
pub use histogram::Histogram;
pub use identity::Contents;
pub use ids::{LeaderEpoch, Offset};
pub use log::{
    AppendError, CopyReply, CopyRequest, Ends, Fetch, Fetched, Found, KeepDeletions, Log, Outdated,
    Pieces, ReadLimit, Records, ScrubProgress, Slice,
};
pub use producers::{Appended, ProducerError, ProducerState};
pub use segment::{Damage, DamageKind, Search};
pub use store::{SharedFolder, Store};
pub use transactions::Aborted;
