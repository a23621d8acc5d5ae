//! What a request can reach from the shard that it arrived on.

mod metadata;
mod node;
mod routing;
mod shard;
mod usage;
mod warnings;
mod watermark_requests;
mod watermarks;

pub use self::node::{Node, STUCK_AFTER_SECONDS};
pub use self::shard::{Context, LocalView, WaitId};
pub use self::usage::{RequestKind, RequestStats, Usage};
