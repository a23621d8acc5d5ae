//! A replica on the shard that owns it: its log, its role, and the requests that wait for it.
//!
//! This is the runtime of the `replication` state machines.
//!
//! Calls from outside change the state at once and wake the replica's task, which does all that
//! follows from them. A produce that waits belongs to one leader epoch, and fails when that ends.
//! Its callback never runs while the state is borrowed, so it may call the partition.
//!
//! | Job | Files |
//! |---|---|
//! | A [`Replica`] and its state | `replica`, `state`, `cell` |
//! | A shard's [`Replicas`] | `table`, `shared`, `tuning` |
//! | The replica's task | `lifecycle` opens the log, `drive` runs it, `role` leads or follows |
//! | Produces and fetches | `append`, `waiting`, `refusals`, `reads` |
//! | Replication | `messages`, `truncation`, `throttle`, `cleanup` |
//! | Requests to the quorum | `proposals`, `proposal_queue` |
//! | Folders | `log_dirs`, `folders`, `presence`, `earlier` |
//! | Failing disks | `probe`, `health`, `impairment` |
//! | Damage | `mending`, `scrub`, `verification` |
//! | Metrics | `stats`, `changes` |

mod append;
mod cell;
mod changes;
mod cleanup;
mod drive;
mod earlier;
mod folders;
mod health;
mod impairment;
mod lifecycle;
mod log_dirs;
mod mending;
mod messages;
mod presence;
mod probe;
mod proposal_queue;
mod proposals;
mod reads;
mod refusals;
mod replica;
mod role;
mod scrub;
mod shared;
mod state;
mod stats;
mod table;
mod throttle;
mod truncation;
mod tuning;
mod verification;
mod waiting;

pub use self::cleanup::Deletion;
pub use self::log_dirs::LogDirs;
pub use self::probe::{PROBE_FILE_NAME, Probe};
pub use self::refusals::{Refusals, Sequence};
pub use self::replica::Replica;
pub use self::shared::{ShardIo, SharedState};
pub use self::stats::{FollowerLag, ReplicaStats};
pub use self::table::Replicas;
pub use self::tuning::Tuning;
pub use self::waiting::{Acknowledge, AcknowledgedBatch, Acks};
