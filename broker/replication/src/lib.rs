//! How a leader pushes its log to its followers, as synchronous state machines.
//!
//! Events and the time go in, and actions and a deadline come out. Nothing here reads a clock, a
//! socket or a file, so the simulator runs exactly what a broker does.
//!
//! The leader keeps a numbered *stream* to each follower. A stream starts with a handshake, which
//! cuts the follower's log back to where the two agree. Then the leader pushes, without waiting
//! for its own write, and the follower acknowledges what it holds of what it has matched. Messages
//! may be lost, late or repeated: whenever anything is amiss, the leader starts a new stream, and
//! both sides ignore what belongs to an older one.

mod action;
mod credit;
mod deadline;
mod flow;
mod follower;
mod lag;
mod leader;
mod limits;
mod log_view;
mod message;
mod peer;
mod stream;

pub use action::{Action, Read, ReadExtent};
pub use credit::{CreditWaiter, Credits};
pub use deadline::earliest;
pub use follower::{Follower, Step, Truncation};
pub use lag::ReplicaLag;
pub use leader::Leader;
pub use limits::Limits;
pub use log_view::LogView;
pub use message::{CopyOutcome, Envelope, Lane, Message, Push, Records, unwrap_bytes, wrap_bytes};
pub use peer::Peer;
