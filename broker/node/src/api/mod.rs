//! Kafka's requests. `requests.rs` takes them from a connection, and `dispatch.rs` names the
//! handler of each.

mod access;
mod admin;
mod api_versions;
mod caller;
mod codec;
mod commit;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod dispatch;
mod duplicates;
mod fetch;
mod find_coordinator;
mod groups;
mod init_producer_id;
mod list_offsets;
mod login;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod producer_ids;
mod requests;
mod scatter;
mod throttle;
mod transactions;

pub use self::requests::Requests;
