//! The variables with which containers are configured: Penstock's own, and those that the Apache,
//! Confluent and Bitnami images of Kafka read.
//!
//! A compose file whose image is swapped starts the cluster that it describes, or stops and says why.

mod defaults;
mod jaas_file;
mod sasl;
mod tls;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

pub(super) use self::defaults::{add_defaults, settings_file};
use super::error::{ConfigError, Origin};
use super::listeners::Listeners;
use super::properties;
use super::setting::items;
use super::sources::{self, Entry};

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

/// The process's variables, by name.
#[derive(Default)]
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Leaves out the variables in which Kubernetes describes a service, as `KAFKA_PORT` does one
    /// that is named `kafka`.
    pub fn new(all: impl IntoIterator<Item = (String, String)>) -> Variables {
        static SERVICE: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = concat!(
                r"^\w+_(SERVICE_(HOST|PORT\w*)=|PORT=(tcp|udp|sctp)://",
                r"|PORT_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?=)"
            );
            Regex::new(pattern).expect("a fixed pattern")
        });
        let is_wanted = |(name, value): &(String, String)| {
            !(name.starts_with("KAFKA_") || name.starts_with("PENSTOCK_"))
                || !SERVICE.is_match(&format!("{name}={value}"))
        };
        Variables(all.into_iter().filter(is_wanted).collect())
    }

    /// The value of a variable that is set and not empty.
    fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(|value| value.trim());
        value.filter(|value| !value.is_empty())
    }

    fn is_bitnami(&self) -> bool {
        self.0.keys().any(|name| name.starts_with("KAFKA_CFG_"))
    }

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
        // So plain a name may mean something else, unless it stands among Kafka's variables.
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

    /// Adds the key stores and logins that the images make from variables and mounted files. These
    /// come after any setting that is given.
    pub fn add_security(
        &self,
        entries: &mut Vec<Entry>,
        listeners: &Listeners,
    ) -> Result<(), ConfigError> {
        tls::add(self, entries, listeners)?;
        sasl::add(self, entries, listeners)
    }

    /// A secret that is in the variable `name`, or in the file that `<name>_FILE` names.
    fn secret(&self, name: &str) -> Result<Option<Entry>, ConfigError> {
        let of_file = format!("{name}_FILE");
        if let Some(path) = self.get(&of_file) {
            return read_secret("", path.as_ref(), &of_file).map(Some);
        }
        let entry = |value| Entry::new("", value, Origin::Variable(name.to_owned()));
        Ok(self.get(name).map(entry))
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

/// An entry for `key` whose value is the text of a file, to which the variable `name` led.
fn read_secret(key: &str, path: &std::path::Path, name: &str) -> Result<Entry, ConfigError> {
    let bytes = sources::read(path).map_err(|cause| {
        ConfigError::new(format!("{name}: can't read {}: {cause}", path.display()))
    })?;
    let text = properties::decode(&bytes);
    Ok(Entry {
        written: String::new(),
        ..Entry::new(key, &text, Origin::Variable(name.to_owned()))
    })
}

fn has(entries: &[Entry], key: &str) -> bool {
    entries.iter().any(|entry| entry.key == key)
}

/// Adds an entry unless its key is given already.
fn supply(entries: &mut Vec<Entry>, entry: Entry) {
    if !has(entries, &entry.key) {
        entries.push(entry);
    }
}

fn scoped(listener: &str, key: &str) -> String {
    format!("listener.name.{}.{key}", listener.to_lowercase())
}

/// Refuses a variable that asks for security which no listener has.
fn refuse_unused(
    variables: &Variables,
    is_variable: fn(&str) -> bool,
    layer: &str,
) -> Result<(), ConfigError> {
    let mut names = variables.0.keys();
    match names.find(|name| is_variable(name) && variables.get(name).is_some()) {
        Some(name) => Err(ConfigError::new(format!(
            "{name} is set, but no listener is secured by {layer}; secure one, or remove it"
        ))),
        None => Ok(()),
    }
}
