//! A client's connection, as the request handlers see it: a byte budget for its requests, and a
//! queue that keeps its replies in their order. The sockets are in `penstock-server`.

mod budget;
mod client;
mod closing;
mod replies;
mod reply;

pub use budget::{Budget, Evict, MemoryPermit};
pub use client::Connection;
pub use closing::Closing;
pub use replies::{Replies, Slot};
pub use reply::{Part, Reply};
