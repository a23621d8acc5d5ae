//! The broker's settings: Kafka's `server.properties`, variables and overrides.
//!
//! - Each setting is declared once, in `catalog`; `foreign` decides about every other key. `load`
//!   checks them all, and builds the [`Config`] of `broker`.
//! - A setting that would change safety or access is honoured or refused, never ignored.
//! - No message repeats a value that could be a secret.
//! - Loading reads only the files that hold settings. It writes nothing, and uses no network.

mod address;
mod broker;
mod catalog;
mod cleanup;
mod client;
mod container;
mod describe;
mod entry;
mod error;
mod file;
mod foreign;
mod group;
mod jaas;
mod list;
mod listeners;
mod live;
mod load;
mod placeholder;
mod properties;
mod quorum;
mod scopes;
mod security;
mod setting;
mod sources;
mod spelling;
mod throttle;
mod throttle_rate;
mod tls;
mod topic;
mod transaction;
mod values;
mod warnings;

#[cfg(test)]
mod tests;

pub use self::address::Address;
pub use self::broker::{Config, IoBackend};
pub use self::cleanup::Scrubber;
pub use self::client::ClientSettings;
pub use self::describe::Described;
pub use self::error::ConfigError;
pub use self::group::{Assignor, GroupSettings};
pub use self::jaas::Secret;
pub use self::listeners::Listener;
pub use self::live::{Edit, EditError, Scope};
pub use self::quorum::{Founding, QuorumConfig};
pub use self::security::{SaslSettings, SecuritySettings};
pub use self::throttle::Throttled;
pub use self::throttle_rate::Side;
pub use self::tls::{Source, Store, TlsSettings};
pub use self::topic::TopicConfig;
pub use self::transaction::TransactionSettings;
