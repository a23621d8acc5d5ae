//! The Kafka protocol: framing, the request guard, and SASL's exchanges.
//!
//! A server passes each request through [`guard()`] before it decodes the body with
//! `kafka-protocol`, and answers with [`encode_response`]. A client uses [`encode_request`],
//! [`split_frame`] and [`decode_response`].

#![warn(missing_docs)]

mod disk_fault;
mod frame;
mod guard;
mod layout;
mod produce_stages;
pub mod sasl;
mod unreadable;
mod version_range;

pub use disk_fault::DiskFault;
pub use frame::{FrameError, decode_response, encode_request, encode_response, split_frame};
pub use guard::{GuardError, Head, guard, served};
pub use layout::ServedApi;
pub use produce_stages::ProduceStages;
pub use unreadable::Unreadable;
pub use version_range::{NoCommonVersion, VERSION_WITHOUT_RANGE, VersionRange};
