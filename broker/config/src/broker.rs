//! A broker's settings once they are checked, as the rest of the program reads them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::address::Address;
use super::catalog::{self, FLUSH_MESSAGES, FLUSH_MS, FLUSH_SCHEDULER};
use super::cleanup::{Cleaner, Scrubber};
use super::error::ConfigError;
use super::group::GroupSettings;
use super::listeners::{Listener, Listeners};
use super::quorum::QuorumConfig;
use super::security::SecuritySettings;
use super::setting::Setting;
use super::topic::{Layers, TopicConfig};
use super::transaction::{self, TransactionSettings};
use super::values::Values;

/// How shards do their I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    /// io_uring, or epoll where that is blocked.
    Auto,
    IoUring,
    Epoll,
}

/// A broker's checked settings. `docs/configuration.md` describes each of them.
#[derive(Clone, Debug)]
pub struct Config {
    pub node_id: i32,
    pub rack: Option<String>,
    /// At least one. The first has the metadata.
    pub log_dirs: Vec<PathBuf>,
    pub is_broker: bool,
    /// Whether this node is the only voter and has no controller listener, so no peer can join.
    pub is_lone: bool,
    pub quorum: QuorumConfig,
    /// The client listeners: at least one on a broker, and none on any other node.
    pub listeners: Vec<Listener>,
    /// The name of one of `listeners`, if there are any.
    pub inter_broker_listener: String,
    pub metrics_listener: Option<Address>,
    /// The value of `min.insync.replicas`, if it was given.
    pub min_insync_replicas: Option<i32>,
    pub replica_lag_time_max: Duration,
    /// How often leadership returns to preferred replicas, if it does.
    pub auto_leader_rebalance: Option<Duration>,
    pub replica_zero_copy_min_bytes: usize,
    /// In bytes per second.
    pub replica_catch_up_rate: Option<u64>,
    pub controlled_shutdown: bool,
    pub num_shards: Option<usize>,
    pub io_backend: IoBackend,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    pub default_replication_factor: Option<i16>,
    pub max_partitions: usize,
    pub socket_request_max_bytes: usize,
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog: i32,
    pub request_max_elements: usize,
    pub max_decompressed_bytes: usize,
    /// May be less than `socket_request_max_bytes`.
    pub queued_max_request_bytes: usize,
    pub max_connections: usize,
    pub connections_max_idle: Duration,
    pub request_receive_timeout: Duration,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// Whether consumers fetch from followers in their own racks.
    pub selects_by_rack: bool,
    pub retention_check_interval: Duration,
    pub cleaner: Cleaner,
    pub scrubber: Option<Scrubber>,
    pub checkpoint_interval: Duration,
    /// The size of each shard's journal, or 0 without a journal.
    pub journal_bytes: u64,
    pub producer_id_expiration: Duration,
    pub producer_id_expiration_check_interval: Duration,
    pub disk_reserved_bytes: u64,
    pub max_open_segments: usize,
    pub index_cache_bytes: usize,
    pub security: SecuritySettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub(super) values: Values,
    pub(super) warnings: Vec<String>,
}

impl Config {
    /// What the operator should know about these settings, a line each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn new(
        values: Values,
        listeners: Listeners,
        quorum: QuorumConfig,
        groups: GroupSettings,
        security: SecuritySettings,
        warnings: Vec<String>,
    ) -> Config {
        use catalog::*;
        // The declared bounds make every cast exact.
        Config {
            node_id: values.number(NODE_ID) as i32,
            rack: values.given(RACK),
            log_dirs: values.list(LOG_DIRS).iter().map(PathBuf::from).collect(),
            is_broker: values.has_role("broker"),
            is_lone: quorum.is_lone(),
            quorum,
            listeners: listeners.clients,
            inter_broker_listener: listeners.inter_broker,
            metrics_listener: None,
            min_insync_replicas: values.given_number(MIN_INSYNC).map(|min| min as i32),
            replica_lag_time_max: values.duration(REPLICA_LAG),
            auto_leader_rebalance: (values.text(AUTO_REBALANCE) == "true").then(|| {
                Duration::from_secs(values.number(REBALANCE_CHECK).min(i32::MAX.into()) as u64)
            }),
            replica_zero_copy_min_bytes: values.size(ZERO_COPY_MIN),
            replica_catch_up_rate: match values.number(CATCH_UP_RATE) {
                i64::MAX => None,
                rate => Some(rate as u64),
            },
            controlled_shutdown: values.text(CONTROLLED_SHUTDOWN) == "true",
            num_shards: values.given_number(NUM_SHARDS).map(|count| count as usize),
            io_backend: match values.text(IO_BACKEND).as_str() {
                "io_uring" => IoBackend::IoUring,
                "epoll" => IoBackend::Epoll,
                _ => IoBackend::Auto,
            },
            auto_create_topics: values.text(AUTO_CREATE) == "true",
            delete_topic_enable: values.text(DELETE_TOPICS) == "true",
            num_partitions: values.number(NUM_PARTITIONS) as i32,
            default_replication_factor: values.given_number(REPLICATION_FACTOR).map(|n| n as i16),
            max_partitions: values.size(MAX_PARTITIONS),
            socket_request_max_bytes: values.size(REQUEST_MAX_BYTES),
            socket_send_buffer_bytes: values.number(SEND_BUFFER).try_into().ok(),
            socket_receive_buffer_bytes: values.number(RECEIVE_BUFFER).try_into().ok(),
            socket_listen_backlog: values.number(LISTEN_BACKLOG) as i32,
            request_max_elements: values.size(REQUEST_MAX_ELEMENTS),
            max_decompressed_bytes: values.size(MAX_DECOMPRESSED),
            queued_max_request_bytes: values.size(QUEUED_BYTES),
            max_connections: values.size(MAX_CONNECTIONS),
            connections_max_idle: values.duration(MAX_IDLE),
            request_receive_timeout: values.duration(RECEIVE_TIMEOUT),
            fetch_max_bytes: values.size(FETCH_MAX_BYTES),
            fetch_session_slots: values.size(FETCH_SESSIONS),
            selects_by_rack: values.given(SELECTOR).is_some(),
            retention_check_interval: values.duration(RETENTION_CHECK),
            cleaner: Cleaner::of(&values),
            scrubber: Scrubber::of(&values),
            checkpoint_interval: values.duration(CHECKPOINT),
            journal_bytes: if values.text(JOURNAL) == "true" {
                values.number(JOURNAL_BYTES) as u64
            } else {
                0
            },
            producer_id_expiration: values.duration(PRODUCER_EXPIRATION),
            producer_id_expiration_check_interval: values.duration(PRODUCER_CHECK),
            disk_reserved_bytes: values.number(RESERVED_BYTES) as u64,
            max_open_segments: values.size(OPEN_SEGMENTS),
            index_cache_bytes: values.size(INDEX_CACHE),
            security,
            groups,
            transactions: transaction::resolve(&values),
            values,
            warnings,
        }
    }

    /// The flush settings that the broker was given. After a crash, the quorum decides by them
    /// whether the broker's replicas may have lost records.
    pub fn flush_settings(&self) -> BTreeMap<String, String> {
        let given =
            |setting: &Setting| Some((setting.broker?.to_owned(), self.values.given(setting)?));
        let settings = [FLUSH_MESSAGES, FLUSH_MS, FLUSH_SCHEDULER];
        settings.into_iter().filter_map(given).collect()
    }

    /// Checks a topic's own settings, and resolves them over the broker's. The error's text is
    /// meant for the client.
    pub fn topic(&self, overrides: &BTreeMap<String, String>) -> Result<TopicConfig, ConfigError> {
        let mut layers = Layers::new(&self.values);
        for (key, value) in overrides {
            layers.set(key, value)?;
        }
        layers.check_lags()?;
        Ok(layers.resolve())
    }
}
