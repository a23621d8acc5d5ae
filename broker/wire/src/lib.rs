//! Kafka framing, the request guard, SASL and a small client.
//!
//! A server passes each request through [`guard()`] before it decodes the body with
//! `kafka-protocol`, and answers with [`encode_response`]. A client uses the blocking [`Client`],
//! or drives its own sockets with [`encode_request`], [`split_frame`] and [`decode_response`].
//! [`Group`] joins a consumer group and commits offsets, and [`Transactor`] writes transactions.

mod client;
mod disk_fault;
mod frame;
mod group;
mod guard;
mod layout;
mod produce_stages;
pub mod sasl;
mod transactor;
mod unreadable;

pub use client::{Client, ClientError, Connector, Pending, address};
pub use disk_fault::DiskFault;
pub use frame::{FrameError, decode_response, encode_request, encode_response, split_frame};
pub use group::{Group, GroupError, decode_assignment};
pub use guard::{GuardError, Head, guard, served};
pub use produce_stages::ProduceStages;
pub use transactor::{TransactionError, Transactor};
pub use unreadable::Unreadable;
