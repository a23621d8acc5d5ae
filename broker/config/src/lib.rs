//! The broker's settings: Kafka's `server.properties`, variables and overrides.
//!
//! - Each setting is declared once, in `catalog`; `foreign` decides about every other key.
//! - A setting that would change safety or access is honoured or refused, never ignored.
//! - No message repeats a value that could be a secret.
//! - Loading reads only the files that hold settings. It writes nothing, and uses no network.

mod catalog;
mod cleanup;
mod client;
mod container;
mod describe;
mod error;
mod foreign;
mod group;
mod jaas;
mod listeners;
mod live;
mod placeholder;
mod properties;
mod quorum;
mod security;
mod setting;
mod sources;
mod spelling;
mod throttle;
mod tls;
mod topic;
mod transaction;
mod values;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::cleanup::Scrubber;
pub use self::client::ClientSettings;
use self::container::Variables;
pub use self::describe::Described;
pub use self::error::ConfigError;
use self::foreign::{Layer, Verdict};
pub use self::group::{Assignor, GroupSettings};
pub use self::jaas::Secret;
pub use self::listeners::Listener;
use self::listeners::Listeners;
pub use self::live::{Edit, EditError, Scope};
pub use self::quorum::{Address, Founding, QuorumConfig};
use self::security::Scopes;
pub use self::security::{SaslSettings, SecuritySettings};
use self::sources::Entry;
pub use self::throttle::{Side, Throttled};
pub use self::tls::{Source, Store, TlsSettings};
use self::topic::Layers;
pub use self::topic::TopicConfig;
pub use self::transaction::TransactionSettings;
use self::values::Values;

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
    /// Never empty. The first holds the metadata.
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
    /// Only if it was given.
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
    pub cleaner: cleanup::Cleaner,
    pub scrubber: Option<Scrubber>,
    pub checkpoint_interval: Duration,
    /// For each shard, and 0 without a journal.
    pub journal_bytes: u64,
    pub producer_id_expiration: Duration,
    pub producer_id_expiration_check_interval: Duration,
    pub disk_reserved_bytes: u64,
    pub max_open_segments: usize,
    pub index_cache_bytes: usize,
    pub security: SecuritySettings,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    values: Values,
    warnings: Vec<String>,
}

impl Config {
    /// Reads a `server.properties` file, then the `KAFKA_*` and the `PENSTOCK_*` variables of
    /// `env`, then `key=value` overrides. The last value of a key counts.
    ///
    /// # Errors
    ///
    /// When the file can't be read, a value is bad, a key is misplaced or mistyped, or a setting
    /// asks for something that isn't supported.
    pub fn load(
        file: Option<&Path>,
        env: impl IntoIterator<Item = (String, String)>,
        overrides: &[String],
    ) -> Result<Config, ConfigError> {
        let variables = Variables::new(env);
        let mut entries = sources::gather(file, &variables, overrides)?;
        let mut harmless = Vec::new();
        // What some of Kafka's variables mean depends on the listeners.
        if let Ok(listeners) = listeners::resolve(&Sorted::new(&entries).values, &host_name()) {
            variables.add_security(&mut entries, &listeners)?;
            let all = entries.clone();
            let is_harmless = |entry: &mut Entry| foreign::is_harmless(entry, &all, &listeners);
            harmless.extend(entries.extract_if(.., is_harmless));
        }
        let sorted = Sorted::new(&entries);
        let Sorted {
            values,
            mut warnings,
            mut errors,
            scopes,
            layered,
            replica_counts,
        } = sorted;
        let listeners = listeners::resolve(&values, &host_name());
        if let Ok(listeners) = &listeners {
            errors.extend(security::unused(&layered, listeners));
        }
        if !errors.is_empty() {
            return Err(ConfigError::new(errors.join("\n")));
        }
        check_node_id(&values)?;
        let listeners = listeners?;
        let quorum = quorum::resolve(&values, &listeners, &host_name())?;
        check_zookeeper(&entries, &values)?;
        warnings.extend(harmless.iter().map(|Entry { key, origin, .. }| {
            format!("{origin}: {key} is not a broker's setting, and is ignored")
        }));
        for (index, count) in replica_counts {
            if let Some(excess) = excess(count, &quorum) {
                warnings[index] += &format!(", and {excess}");
            }
        }
        warnings.extend(surprises(&values));
        warnings.extend(cluster_surprises(&values, &quorum));
        let groups = group::resolve(&values)?;
        let security = security::resolve((&values, &scopes), &listeners, &quorum, &mut warnings)?;
        Ok(Config {
            metrics_listener: listeners::metrics(&values)?,
            ..Config::new(values, listeners, quorum, groups, security, warnings)
        })
    }

    /// What the operator should know about these settings, a line each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn new(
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
            is_broker: quorum::has_role(&values, "broker"),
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
            cleaner: cleanup::Cleaner::of(&values),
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
}

/// What became of each entry, taken on its own.
#[derive(Default)]
struct Sorted {
    values: Values,
    warnings: Vec<String>,
    errors: Vec<String>,
    scopes: Scopes,
    /// The TLS and SASL keys, each with its place.
    layered: Vec<(Layer, String)>,
    /// The warnings about keys that count replicas, by index, with each count.
    replica_counts: Vec<(usize, i64)>,
}

impl Sorted {
    fn new(entries: &[Entry]) -> Sorted {
        let mut sorted = Sorted::default();
        for entry in entries {
            let Entry { key, origin, .. } = entry;
            if let Err(text) = placeholder::check(entry) {
                sorted.errors.push(format!("{origin}: {text}"));
                continue;
            }
            let layer = foreign::layer(key);
            (sorted.layered).extend(layer.map(|layer| (layer, format!("{origin}: {key}"))));
            let inserted = match catalog::by_broker_key(key) {
                Some((setting, name)) => Some(sorted.values.insert(setting, name, entry)),
                None => sorted.scopes.insert(entry),
            };
            let verdict = match inserted {
                Some(Ok(warning)) => warning.map_or(Verdict::Accept, Verdict::Warn),
                Some(Err(error)) => Verdict::Stop(error),
                None => foreign::judge(entry),
            };
            if let (Verdict::Warn(_), Some(count)) = (&verdict, foreign::replica_count(entry)) {
                sorted.replica_counts.push((sorted.warnings.len(), count));
            }
            let (list, text) = match (verdict, entry.replaces) {
                (Verdict::Accept, None) => continue,
                (Verdict::Accept, Some(line)) => (
                    &mut sorted.warnings,
                    format!("{key} replaces the value on line {line}"),
                ),
                (Verdict::Warn(text), _) => (&mut sorted.warnings, text),
                (Verdict::Stop(text), _) => (&mut sorted.errors, text),
            };
            list.push(format!("{origin}: {text}"));
        }
        sorted
    }
}

fn check_node_id(values: &Values) -> Result<(), ConfigError> {
    match values.given_names(catalog::NODE_ID).collect::<Vec<_>>()[..] {
        [(_, node), (_, broker)] if node != broker => Err(values.refuse(
            catalog::NODE_ID,
            format!("is {node} but broker.id is {broker}; set only one of them"),
        )),
        _ => Ok(()),
    }
}

/// Brokers that would have found one another through ZooKeeper must not each start a cluster.
fn check_zookeeper(entries: &[Entry], values: &Values) -> Result<(), ConfigError> {
    use catalog::{QUORUM_BOOTSTRAP, ROLES, VOTERS};
    let is_placed = [VOTERS, QUORUM_BOOTSTRAP, ROLES].map(|it| values.given(it).is_some());
    let asks = |entry: &&Entry| entry.key == "zookeeper.connect" && !entry.value.is_empty();
    match entries.iter().find(asks) {
        Some(Entry { key, origin, .. }) if !is_placed.contains(&true) => {
            Err(ConfigError::new(format!(
                "{origin}: {key} can't be honoured: there is no ZooKeeper, so each broker would \
                 start a cluster of its own. Set controller.quorum.voters, or remove {key} for a \
                 lone node"
            )))
        }
        _ => Ok(()),
    }
}

/// Warnings about valid settings that may not do what their writer expects.
fn surprises(values: &Values) -> Vec<String> {
    use catalog::*;
    let mut warnings = Vec::new();
    for &setting in ALL
        .iter()
        .filter(|setting| setting.broker != NODE_ID.broker)
    {
        for (weaker, _) in values.given_names(setting).skip(1) {
            warnings.push(values.about(setting, format!("is used instead of {}", weaker.key)));
        }
    }
    let topic = Layers::new(values).resolve();
    if topic.is_lazy() {
        let cause = if values.given(FLUSH_MESSAGES).is_some() {
            FLUSH_MESSAGES
        } else {
            FLUSH_MS
        };
        let text = format!(
            "is less safe than the default, which syncs before every acknowledgement: \
             a power cut can lose {}",
            topic.power_cut_loss()
        );
        warnings.push(values.about(cause, text));
    }
    warnings
}

fn cluster_surprises(values: &Values, quorum: &QuorumConfig) -> Vec<String> {
    use catalog::*;
    let mut warnings = Vec::new();
    if quorum.voters.len() == 2 {
        let text =
            "lists two voters, which tolerate no failure: both must be up; three tolerate one";
        warnings.push(values.about(VOTERS, text));
    }
    if !quorum.voters.is_empty() && values.given(QUORUM_BOOTSTRAP).is_some() {
        let text = "is used instead of controller.quorum.bootstrap.servers";
        warnings.push(values.about(VOTERS, text));
    }
    for (setting, outcome) in [
        (
            REPLICATION_FACTOR,
            "a topic that doesn't give its own count can't be created",
        ),
        (OFFSETS_REPLICAS, "consumer groups can't be used"),
        (TRANSACTION_REPLICAS, "transactions can't be used"),
        (
            TRANSACTION_MIN_ISR,
            "a coordinator waits for no more replicas than it has",
        ),
        (
            MIN_INSYNC,
            "acks=all waits for no more replicas than a topic has",
        ),
    ] {
        let count = values.given_number(setting).unwrap_or(1);
        if let Some(excess) = excess(count, quorum) {
            warnings.push(values.about(setting, format!("is {count}, which {excess}: {outcome}")));
        }
    }
    warnings
}

/// Says so if `count` replicas are more than the brokers that the settings show.
fn excess(count: i64, quorum: &QuorumConfig) -> Option<String> {
    let voters = quorum.voters.len().max(1);
    if quorum.is_lone() {
        (count > 1).then(|| "exceeds this cluster's 1 broker".to_owned())
    } else if quorum.votes && quorum.seeds.len() < voters && count > voters as i64 {
        let plural = if voters == 1 { "" } else { "s" };
        Some(format!(
            "exceeds this cluster's {voters} voter{plural}, unless more brokers join"
        ))
    } else {
        None
    }
}

fn host_name() -> String {
    match rustix::system::uname().nodename().to_str() {
        Ok("" | "(none)") | Err(_) => "localhost".to_owned(),
        Ok(name) => name.to_owned(),
    }
}
