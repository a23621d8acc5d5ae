//! The variables with which containers are configured: Penstock's own, and those that the Apache,
//! Confluent and Bitnami images of Kafka read.
//!
//! A compose file whose image is swapped starts the cluster that it describes, or stops and says
//! why.

pub(super) mod defaults;
mod jaas_file;
mod sasl;
mod tls;
pub(super) mod variables;

use std::collections::BTreeMap;

use self::variables::Variables;
use super::entry::Entry;
use super::error::{ConfigError, Origin};
use super::list::items;
use super::listeners::Listeners;
use super::properties;

/// These are for Java, its logging or the images' scripts, and no image makes a setting of them.
const NOT_SETTINGS: &[&str] = &[
    "KAFKA_ENABLE_KRAFT",
    "KAFKA_GC_LOG_OPTS",
    "KAFKA_HEAP_OPTS",
    "KAFKA_HOME",
    "KAFKA_JMX_HOSTNAME",
    "KAFKA_JMX_OPTS",
    "KAFKA_JVM_PERFORMANCE_OPTS",
    "KAFKA_LOG4J_LOGGERS",
    "KAFKA_LOG4J_OPTS",
    "KAFKA_LOG4J_ROOT_LOGLEVEL",
    "KAFKA_OPTS",
    "KAFKA_SKIP_KRAFT_STORAGE_INIT",
    "KAFKA_TOOLS_LOG4J_LOGLEVEL",
    "KAFKA_VERSION",
];

/// The images take these as unset when they are empty.
const UNSET_IF_EMPTY: &[&str] = &[
    "advertised.listeners",
    "cluster.id",
    "listeners",
    "log.dirs",
];

impl Variables {
    /// The settings that the variables give, the weakest first.
    pub fn entries(&self) -> Result<Vec<Entry>, ConfigError> {
        let mut entries = self.of_kafka()?;
        for (name, value) in &self.0 {
            if let Some(rest) = name.strip_prefix("PENSTOCK_")
                && !rest.starts_with("TEST_")
                && !defaults::VARIABLES.contains(&name.as_str())
            {
                let origin = Origin::Variable(name.clone());
                entries.push(Entry::new(&key_of(rest), value, origin));
            }
        }
        Ok(entries)
    }

    fn of_kafka(&self) -> Result<Vec<Entry>, ConfigError> {
        let mut entries = BTreeMap::<String, Entry>::new();
        // Names as plain as `CLUSTER_ID` may mean something else, so they count only beside
        // `KAFKA_*` variables.
        let is_kafkas = self.0.keys().any(|name| kafka_key(name).is_some());
        for (name, written) in &self.0 {
            let refuse = |text: &str| ConfigError::new(format!("{name}: {text}"));
            let key = match name.as_str() {
                "CLUSTER_ID" if is_kafkas => Some("cluster.id".to_owned()),
                "BROKER_ID_COMMAND" if is_kafkas => Some("broker.id.command".to_owned()),
                _ => kafka_key(name),
            };
            let Some(key) = key else { continue };
            if let Some(meant) = key.strip_suffix(".command") {
                return Err(refuse(&format!(
                    "no command is run to find a value; set {meant} itself"
                )));
            }
            // The images copy each value into a properties file, where backslashes escape.
            let mut value = properties::value(written).map_err(refuse)?;
            if name == "KAFKA_INITIAL_CONTROLLERS" {
                value = Vec::from_iter(items(&value).map(without_directory_id)).join(",");
            }
            // Such a folder would be relative, and so on no volume that was meant for it.
            if key.starts_with("log.dir") && value.starts_with(['"', '\'']) {
                return Err(refuse(
                    "the quotes would be part of the folder's name; remove them",
                ));
            }
            let is_optional = UNSET_IF_EMPTY.contains(&&*key) || name.ends_with("_CONTROLLERS");
            if value.is_empty() && is_optional {
                continue;
            }
            let entry = Entry {
                written: written.clone(),
                ..Entry::new(&key, &value, Origin::Variable(name.clone()))
            };
            if let Some(other) = entries.get(&key).filter(|other| other.value != entry.value) {
                return Err(refuse(&format!(
                    "{} gives {key} another value, and Kafka's images differ on which one counts; \
                     remove one",
                    other.origin
                )));
            }
            entries.insert(key, entry);
        }
        Ok(entries.into_values().collect())
    }

    /// Adds the key stores and logins that the images make from variables and mounted files. A
    /// setting that is given explicitly takes precedence over these.
    pub fn add_security(
        &self,
        entries: &mut Vec<Entry>,
        listeners: &Listeners,
    ) -> Result<(), ConfigError> {
        tls::add(self, entries, listeners)?;
        sasl::add(self, entries, listeners)
    }
}

/// The key that one of Kafka's variables sets, if it sets one directly.
fn kafka_key(name: &str) -> Option<String> {
    if NOT_SETTINGS.contains(&name) || tls::is_variable(name) || sasl::is_variable(name) {
        return None;
    }
    Some(match (name, name.strip_prefix("KAFKA_CFG_")) {
        ("KAFKA_KRAFT_CLUSTER_ID", _) => "cluster.id".to_owned(),
        ("KAFKA_INITIAL_CONTROLLERS", _) => "controller.quorum.voters".to_owned(),
        // Bitnami's image spells these two listeners' names with one underscore.
        (_, Some(rest)) => key_of(rest)
            .replace("listener.name.sasl.ssl.", "listener.name.sasl_ssl.")
            .replace(
                "listener.name.sasl.plaintext.",
                "listener.name.sasl_plaintext.",
            ),
        (_, None) => key_of(name.strip_prefix("KAFKA_")?),
    })
}

fn key_of(words: &str) -> String {
    let dotted = words.to_lowercase().replace('_', ".");
    dotted.replace("...", "-").replace("..", "_")
}

/// Turns `id@host:port:directory` into `id@host:port`.
fn without_directory_id(voter: &str) -> &str {
    match voter.rsplit_once(':') {
        Some((rest, last)) if last.parse::<u16>().is_err() => rest,
        _ => voter,
    }
}
