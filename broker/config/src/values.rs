//! The broker's checked settings: what was given under each declared key, over the defaults.
//!
//! Every stored value has passed its declaration, so reading one can't fail.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use super::catalog;
use super::entry::Entry;
use super::error::{ConfigError, Origin};
use super::list::items;
use super::setting::{Kind, Name, Setting, Support, Timing, no_effect_warning};

/// Where a value was given, the strongest first, with Kafka's `ConfigSource` id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    LiveBroker = 2,
    LiveCluster = 3,
    Start = 4,
}

#[derive(Clone)]
struct GivenValue {
    value: String,
    origin: Origin,
}

#[derive(Clone, Default)]
pub(super) struct Values {
    at_start: BTreeMap<&'static str, GivenValue>,
    pub live: BTreeMap<(&'static str, Source), String>,
}

/// Shows only the keys, since some values are secrets.
impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.at_start.keys()).finish()
    }
}

impl Values {
    /// A copy of these values, overridden by those that were given for one listener.
    pub fn under(&self, own: Option<&Values>) -> Values {
        let mut all = self.clone();
        all.at_start
            .extend(own.into_iter().flat_map(|own| own.at_start.clone()));
        all
    }

    /// Checks and keeps one entry. Returns a warning about it, or why it is refused.
    pub fn insert(
        &mut self,
        setting: &Setting,
        name: Name,
        entry: &Entry,
    ) -> Result<Option<String>, String> {
        let key = name.key;
        let value = setting.kind.uncomment(&entry.value);
        // Kafka's way to leave `broker.id` unset.
        if (key, value) == ("broker.id", "-1") {
            return Ok(None);
        }
        if value.is_empty() && setting.default.is_none() && matches!(setting.kind, Kind::Choice(_))
        {
            return Ok(None);
        }
        // Kafka's way to turn the check of host names off.
        let is_off = value.is_empty() && setting.broker == catalog::SSL_NAMES.broker;
        let value = setting.check(name, if is_off { "none" } else { value })?;
        if setting.timing == Timing::OnlyLive {
            return Ok(Some(format!(
                "{key} has no effect here: it is set while the cluster runs"
            )));
        }
        if value.is_empty() {
            return match setting.default {
                Some(_) => Err(format!(
                    "{key} must be {}, not empty",
                    setting.kind.allowed()
                )),
                None => Ok(None),
            };
        }
        let warning = if setting.support == Support::NoEffect {
            Some(no_effect_warning(key))
        } else if !matches!(setting.kind, Kind::Paths | Kind::Text) {
            None
        } else if value.contains(" #") || value.contains("\t#") {
            Some(format!(
                "the # in {key} is part of its value; give a comment its own line"
            ))
        } else {
            let quoted = value.starts_with(['"', '\'', '“', '‘']);
            quoted.then(|| format!("the quotes in {key} are part of its value"))
        };
        let origin = entry.origin.clone();
        self.at_start.insert(key, GivenValue { value, origin });
        Ok(warning)
    }

    /// The keys that were given for a setting, the strongest first, with their own values.
    pub fn given_names(&self, setting: &Setting) -> impl Iterator<Item = (Name, &str)> {
        self.sourced(setting).map(|(name, value, _)| (name, value))
    }

    /// Like [`Self::given_names`], with the source of each value.
    pub fn sourced(&self, setting: &Setting) -> impl Iterator<Item = (Name, &str, Source)> {
        setting.names().flat_map(move |name| {
            let live = (name.key, Source::LiveBroker)..=(name.key, Source::LiveCluster);
            let live = (self.live.range(live)).map(|((_, source), value)| (value, *source));
            let at_start = (self.at_start.get(name.key)).map(|given| (&given.value, Source::Start));
            live.chain(at_start)
                .map(move |(value, source)| (name, value.as_str(), source))
        })
    }

    /// The value that was given, in the setting's own unit.
    pub fn given(&self, setting: &Setting) -> Option<String> {
        let (name, value) = self.given_names(setting).next()?;
        Some(match value.parse::<i64>() {
            Ok(count) if name.scale > 1 && count > 0 => {
                count.saturating_mul(name.scale).to_string()
            }
            _ => value.to_owned(),
        })
    }

    pub fn given_number(&self, setting: &Setting) -> Option<i64> {
        self.given(setting).map(|value| number(&value))
    }

    /// The value in force; empty for a setting that is unset and has no default.
    pub fn text(&self, setting: &Setting) -> String {
        match self.given(setting) {
            // The queue is always bounded, so Kafka's "no limit" gets the default.
            Some(value) if setting.broker == catalog::QUEUED_BYTES.broker && number(&value) < 1 => {
                None
            }
            given => given,
        }
        .unwrap_or_else(|| setting.default.unwrap_or_default().to_owned())
    }

    pub fn list(&self, setting: &Setting) -> Vec<String> {
        items(&self.text(setting)).map(str::to_owned).collect()
    }

    /// Whether `process.roles` lists this role.
    pub fn has_role(&self, role: &str) -> bool {
        self.list(catalog::ROLES).iter().any(|given| given == role)
    }

    pub fn number(&self, setting: &Setting) -> i64 {
        number(&self.text(setting))
    }

    pub fn size(&self, setting: &Setting) -> usize {
        usize::try_from(self.number(setting)).unwrap_or(usize::MAX)
    }

    /// A time in milliseconds, where -1 is the longest that can be set.
    pub fn duration(&self, setting: &Setting) -> Duration {
        Duration::from_millis(u64::try_from(self.number(setting)).unwrap_or(i64::MAX as u64))
    }

    /// A message that starts with the place and key that gave a setting its value.
    pub fn about(&self, setting: &Setting, text: impl Display) -> String {
        match setting
            .names()
            .find_map(|name| self.at_start.get_key_value(name.key))
        {
            Some((key, GivenValue { origin, .. })) => format!("{origin}: {key} {text}"),
            None => format!("{} {text}", setting.broker.unwrap_or_default()),
        }
    }

    pub fn refuse(&self, setting: &Setting, text: impl Display) -> ConfigError {
        ConfigError::new(self.about(setting, text))
    }
}

/// Reads a value that has passed a numeric declaration.
pub(super) fn number(checked: &str) -> i64 {
    checked
        .parse()
        .expect("a numeric setting holds a checked number")
}
