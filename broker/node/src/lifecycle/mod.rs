//! Starts and stops a broker, and runs what must go on in between.
//!
//! | File | Job |
//! |---|---|
//! | `broker` | The order of a start and of a stop |
//! | `register` | Tells the quorum of a start |
//! | `shard`, `upkeep`, `health` | Starts a shard, and its background tasks |
//! | `publish` | Takes each metadata image to the shards |
//! | `broadcast` | Runs work on every shard |

mod broadcast;
mod broker;
mod error;
mod health;
mod publish;
mod register;
mod shard;
mod upkeep;

pub use self::broadcast::on_every_shard;
pub use self::broker::{Broker, Setup, Stopped};
pub use self::error::StartError;
pub use self::register::Identity;
