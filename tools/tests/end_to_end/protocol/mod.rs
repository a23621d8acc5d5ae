//! What each request is answered with. Every expectation here is also Apache Kafka 4.4.0's answer.

mod bad_records;
mod cluster;
mod configs;
mod connection;
mod fetch;
mod fetch_sessions;
mod framing;
mod idempotence;
mod metadata;
mod offsets;
mod produce;
mod topics;
mod validation;
