//! Administration through Kafka's requests. The `protocol` tests here expect Kafka's own answers.

pub mod calls;

mod elections;
mod growth;
mod protocol;
mod quorum;
mod racks;
mod reassignment;
mod refusals;
mod settings;
