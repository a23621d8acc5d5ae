//! Settings that change while the cluster runs: how they are edited and checked, and how they
//! override those that a broker started with.

use std::collections::BTreeMap;

use super::broker::Config;
use super::catalog;
use super::error::{ConfigError, quote};
use super::list::items;
use super::setting::{Kind, Name, Setting, Timing};
use super::values::Source;

type Configs = BTreeMap<String, String>;

/// Whose settings are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Broker,
    Cluster,
}

/// A change to one key.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Set(&'a str),
    Delete,
    /// Adds these items to a list.
    Append(&'a str),
    Subtract(&'a str),
}

/// Why settings can't be changed as asked. The text is meant for the client.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("Cannot update {0} dynamically: {1}.")]
    NotLive(String, String),
    /// Kafka has another error code for this than for a topic's bad value.
    #[error(transparent)]
    BrokerValue(ConfigError),
    #[error(transparent)]
    Invalid(#[from] ConfigError),
}

impl Config {
    /// A copy of these settings, overridden by the live settings of the cluster and of this broker.
    /// A live setting that another release stored, and this one doesn't accept, is left out.
    pub fn under(&self, cluster: &Configs, broker: Option<&Configs>) -> Config {
        let mut config = self.clone();
        let layers = [
            (Scope::Cluster, Source::LiveCluster, Some(cluster)),
            (Scope::Broker, Source::LiveBroker, broker),
        ];
        for (scope, source, configs) in layers {
            for (key, value) in configs.into_iter().flatten() {
                if let Ok((setting, name)) = look_up(scope, key)
                    && let Ok(value) = setting.check(name, value)
                {
                    config.values.live.insert((name.key, source), value);
                }
            }
        }
        config
    }

    /// What `configs` become with these edits, if that is valid.
    pub fn edit<'a>(
        &self,
        scope: Scope,
        mut configs: Configs,
        edits: impl IntoIterator<Item = (&'a str, Edit<'a>)>,
    ) -> Result<Configs, EditError> {
        for (key, edit) in edits {
            let (given, adds) = match edit {
                Edit::Delete => {
                    configs.remove(key);
                    continue;
                }
                Edit::Set(value) => {
                    configs.insert(key.to_owned(), value.to_owned());
                    continue;
                }
                Edit::Append(given) => (given, true),
                Edit::Subtract(given) => (given, false),
            };
            let (setting, _) = look_up(scope, key)?;
            if setting.kind.id() != Kind::List.id() {
                let text = format!("{key} is not a list, so it can only be set or deleted");
                return Err(ConfigError::new(text).into());
            }
            let current = configs.get(key).cloned();
            let current = current.unwrap_or_else(|| self.values.text(setting));
            let mut list: indexmap::IndexSet<_> = items(&current).collect();
            let given: indexmap::IndexSet<_> = items(given).collect();
            if adds {
                list.extend(given);
            } else {
                list.retain(|item| !given.contains(item));
            }
            configs.insert(key.to_owned(), Vec::from_iter(list).join(","));
        }
        if scope == Scope::Topic {
            self.topic(&configs)?;
            return Ok(configs);
        }
        for (key, value) in &mut configs {
            let (setting, name) = look_up(scope, key)?;
            let checked = setting.check(name, value).map_err(ConfigError::new);
            *value = checked.map_err(EditError::BrokerValue)?;
        }
        Ok(configs)
    }
}

/// The setting that `key` names, if it can be changed in this scope.
fn look_up(scope: Scope, key: &str) -> Result<(&'static Setting, Name), EditError> {
    if scope == Scope::Topic {
        return Ok(catalog::by_topic_key(key).ok_or_else(|| super::topic::unknown(key))?);
    }
    let refuse = |reason: String| Err(EditError::NotLive(quote(key), reason));
    let Some((setting, name)) = catalog::by_broker_key(key) else {
        return refuse(
            match catalog::by_topic_key(key).and_then(|(it, _)| it.broker) {
                Some(meant) => format!("it is a topic's key, and the broker's is {meant}"),
                None => "it is not a setting that has an effect in Penstock".to_owned(),
            },
        );
    };
    match (setting.timing, setting.broker) {
        (Timing::AtStart, _) => refuse("it is read only when a broker starts".to_owned()),
        (_, Some(first)) if first != key => refuse(format!("use {first}")),
        (Timing::LiveForCluster, _) if scope == Scope::Broker => {
            let text =
                format!("{key} can be set for the cluster or a topic, but not for one broker");
            Err(ConfigError::new(text).into())
        }
        _ => Ok((setting, name)),
    }
}
