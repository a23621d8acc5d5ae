//! Lists settings for DescribeConfigs, each with the value in force and where it came from.

use std::collections::BTreeMap;

use super::broker::Config;
use super::catalog;
use super::setting::{Name, Setting, Timing};
use super::topic::Layers;
use super::values::{Source, number};

// Kafka's `ConfigSource` ids.
const TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

/// A key, its value and its source.
type Synonym = (&'static str, Option<String>, i8);

/// One row of a DescribeConfigs reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    /// Kafka's `ConfigSource` id.
    pub source: i8,
    /// Kafka's `ConfigType` id.
    pub kind: i8,
    pub read_only: bool,
    pub sensitive: bool,
    pub help: &'static str,
    /// Every key that gives it a value, the strongest first.
    pub synonyms: Vec<Synonym>,
}

impl Config {
    /// The broker's settings, under each of their keys.
    pub fn describe_broker(&self) -> Vec<Described> {
        let layers = Layers::new(&self.values);
        let mut rows = Vec::new();
        for &setting in catalog::ALL {
            let value = if setting.is_secret() {
                None
            } else if setting.topic.is_some() {
                layers.value(setting)
            } else {
                Some(self.values.text(setting)).filter(|text| !text.is_empty())
            };
            rows.extend(setting.names().map(|name| Described {
                value: value.clone().and_then(|value| in_unit(name, value)),
                kind: setting.kind_of(name).id(),
                read_only: setting.timing == Timing::AtStart || setting.broker != Some(name.key),
                ..row(&layers, setting, name.key)
            }));
        }
        rows
    }

    /// The live defaults of every broker.
    pub fn describe_cluster(&self) -> Vec<Described> {
        let layers = Layers::new(&self.values);
        let source = Source::LiveCluster;
        let described = |setting: &&Setting| {
            let key = setting.broker?;
            let value = Some(self.values.live.get(&(key, source))?.clone());
            Some(Described {
                synonyms: vec![(key, value.clone(), source as i8)],
                value,
                source: source as i8,
                ..row(&layers, setting, key)
            })
        };
        catalog::ALL.iter().filter_map(described).collect()
    }

    /// A topic's settings. Overrides that [`Config::topic`] refuses are left out.
    pub fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let mut layers = Layers::new(&self.values);
        for (key, value) in overrides {
            let _ = layers.set(key, value);
        }
        let described = |setting: &&Setting| Some(row(&layers, setting, setting.topic?));
        catalog::ALL.iter().filter_map(described).collect()
    }
}

fn row(layers: &Layers<'_>, setting: &Setting, name: &'static str) -> Described {
    let own = layers
        .own(setting)
        .map(|value| (name, Some(value.clone()), TOPIC));
    let broker = layers.broker.sourced(setting);
    let shown = |value: &str| (!setting.is_secret()).then(|| value.to_owned());
    let broker = broker.map(|(name, value, source)| (name.key, shown(value), source as i8));
    let default = setting.broker.zip(layers.default(setting));
    let default = default.map(|(key, value)| (key, Some(value), DEFAULT));
    let synonyms: Vec<Synonym> = own.into_iter().chain(broker).chain(default).collect();
    Described {
        name,
        value: layers.value(setting).as_deref().and_then(shown),
        source: synonyms.first().map_or(DEFAULT, |strongest| strongest.2),
        kind: setting.kind.id(),
        read_only: false,
        sensitive: setting.is_secret(),
        help: setting.help,
        synonyms,
    }
}

/// A value in the hours or minutes that a key counts, if it is a whole number of them.
fn in_unit(name: Name, value: String) -> Option<String> {
    if name.scale == 1 || number(&value) < 0 {
        return Some(value);
    }
    let value = number(&value);
    let count = i32::try_from(value / name.scale)
        .ok()
        .filter(|_| value % name.scale == 0)?;
    Some(count.to_string())
}
