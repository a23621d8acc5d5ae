//! The process's environment variables, and the secrets that they hold or point to.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::entry::Entry;
use crate::error::{ConfigError, Origin};
use crate::file::read_limited;
use crate::properties;

/// The process's variables, by name.
#[derive(Default)]
pub(crate) struct Variables(pub(super) BTreeMap<String, String>);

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
            !may_be_setting(name) || !SERVICE.is_match(&format!("{name}={value}"))
        };
        Variables(all.into_iter().filter(is_wanted).collect())
    }

    /// Refuses a variable of Kafka's or Penstock's whose bytes weren't UTF-8.
    pub fn check_decoded(&self) -> Result<(), ConfigError> {
        for (name, value) in &self.0 {
            if may_be_setting(name) && value.contains(char::REPLACEMENT_CHARACTER) {
                return Err(ConfigError::new(format!(
                    "{name} has a character that can't be decoded; give it in UTF-8"
                )));
            }
        }
        Ok(())
    }

    /// The value of a variable that is set and not empty.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(|value| value.trim());
        value.filter(|value| !value.is_empty())
    }

    pub(super) fn is_bitnami(&self) -> bool {
        self.0.keys().any(|name| name.starts_with("KAFKA_CFG_"))
    }

    /// A secret that is in the variable `name`, or in the file that `<name>_FILE` names.
    pub(super) fn secret(&self, name: &str) -> Result<Option<Entry>, ConfigError> {
        let of_file = format!("{name}_FILE");
        if let Some(path) = self.get(&of_file) {
            return read_secret("", path.as_ref(), &of_file).map(Some);
        }
        let entry = |value| Entry::new("", value, Origin::Variable(name.to_owned()));
        Ok(self.get(name).map(entry))
    }
}

fn may_be_setting(name: &str) -> bool {
    name.starts_with("KAFKA_") || name.starts_with("PENSTOCK_")
}

/// The text of a file to which the variable `name` led. It may have characters that didn't decode.
pub(super) fn read_text(path: &Path, name: &str) -> Result<String, ConfigError> {
    let bytes = read_limited(path).map_err(|cause| {
        ConfigError::new(format!("{name}: can't read {}: {cause}", path.display()))
    })?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// An entry for `key` whose value is the text of a file, to which the variable `name` led.
pub(super) fn read_secret(key: &str, path: &Path, name: &str) -> Result<Entry, ConfigError> {
    let text = read_text(path, name)?;
    for (number, line) in (1..).zip(text.lines()) {
        properties::check_decoded(line).map_err(|cause| {
            ConfigError::new(format!("{name}: {}:{number}: {cause}", path.display()))
        })?;
    }
    Ok(Entry {
        written: String::new(),
        ..Entry::new(key, &text, Origin::Variable(name.to_owned()))
    })
}

/// Refuses a variable that asks for security which no listener has.
pub(super) fn refuse_unused(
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
