//! Runs the group and transaction coordinators of one shard, and its partitions' part in
//! transactions.
//!
//! | Module | Job |
//! |---|---|
//! | `coordinators` | What the rest of the shard calls |
//! | `runtime`, `context`, `load` | A state machine for each coordinator partition led here |
//! | `markers` | Writes a transaction's markers to all of its partitions |
//! | `verifier` | Lets a batch or a marker into a partition only when it belongs there |
//! | `calls` | Carries the requests of the last two between shards and brokers |
//! | `incoming` | Answers those requests |

mod calls;
mod context;
mod coordinators;
mod incoming;
mod load;
mod markers;
mod runtime;
mod verifier;

pub use self::calls::PeerTransport;
pub use self::context::Respond;
pub use self::coordinators::Coordinators;
pub use self::verifier::ClaimedTransaction;
