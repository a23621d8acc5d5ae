//! What a setting's declaration holds, and how a value is checked against it.

use super::error::quote;
use super::list::items;
use super::throttle::Throttled;

/// The values that a setting takes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Bool,
    /// A 16-bit number, from this minimum.
    Short(i64),
    /// A 32-bit number, within these bounds.
    Int(i64, i64),
    /// A 64-bit number, from this minimum.
    Long(i64),
    /// A fraction from 0 to 1.
    Ratio,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// Comma-separated words from these.
    Choices(&'static [&'static str]),
    /// Comma-separated names or addresses.
    List,
    /// `*`, or comma-separated `partition:broker` pairs.
    Replicas,
    /// Comma-separated paths, in which `#` is an ordinary character.
    Paths,
    /// Free text, in which `#` is an ordinary character.
    Text,
    /// Free text that no message or reply repeats.
    Password,
}

impl Kind {
    /// Kafka's `ConfigType` id.
    pub fn id(self) -> i8 {
        match self {
            Kind::Bool => 1,
            Kind::Choice(_) | Kind::Text => 2,
            Kind::Int(..) => 3,
            Kind::Short(_) => 4,
            Kind::Long(_) => 5,
            Kind::Ratio => 6,
            Kind::Choices(_) | Kind::List | Kind::Replicas | Kind::Paths => 7,
            Kind::Password => 9,
        }
    }

    fn bounds(self) -> Option<(i64, i64)> {
        match self {
            Kind::Short(min) => Some((min, i16::MAX.into())),
            Kind::Int(min, max) => Some((min, max)),
            Kind::Long(min) => Some((min, i64::MAX)),
            _ => None,
        }
    }

    pub fn allowed(self) -> String {
        match (self, self.bounds()) {
            (_, Some((min, i64::MAX))) => format!("a whole number from {min}"),
            (_, Some((min, max))) => format!("a whole number from {min} to {max}"),
            (Kind::Bool, _) => "true or false".to_owned(),
            (Kind::Ratio, _) => "a number from 0 to 1".to_owned(),
            (Kind::Choice(words), _) => words.join(" or "),
            (Kind::Choices(words), _) => format!("a list of {}", words.join(" and ")),
            (Kind::List, _) => "a comma-separated list".to_owned(),
            (Kind::Replicas, _) => "* or a list of partition:broker".to_owned(),
            (Kind::Paths, _) => "a comma-separated list of folders".to_owned(),
            (Kind::Password, _) => "secret text".to_owned(),
            _ => "text".to_owned(),
        }
    }

    /// The value without a trailing `# comment`, where its kind can't contain a `#`.
    pub fn uncomment(self, value: &str) -> &str {
        match (self, value.split_once('#')) {
            (Kind::Paths | Kind::Text | Kind::Password, _) | (_, None) => value,
            (_, Some((before, _))) => before.trim_end(),
        }
    }

    /// The value in its one standard spelling, if it is of this kind.
    fn normalize(self, value: &str) -> Option<String> {
        let word = |words: &[&'static str], given: &str| {
            words
                .iter()
                .copied()
                .find(|word| word.eq_ignore_ascii_case(given))
        };
        match self {
            Kind::Bool => word(&["true", "false"], value).map(str::to_owned),
            Kind::Short(_) | Kind::Int(..) | Kind::Long(_) => {
                let number = value.parse::<i64>().ok()?;
                let (min, max) = self.bounds()?;
                (min..=max).contains(&number).then(|| number.to_string())
            }
            Kind::Ratio => {
                let number = value.parse::<f64>().ok()?;
                (0.0..=1.0).contains(&number).then(|| number.to_string())
            }
            Kind::Choice(words) => word(words, value).map(str::to_owned),
            Kind::Choices(words) => {
                let given: Option<Vec<_>> = items(value).map(|item| word(words, item)).collect();
                let given = given?;
                let chosen = words.iter().copied().filter(|word| given.contains(word));
                Some(chosen.collect::<Vec<_>>().join(","))
            }
            Kind::List | Kind::Paths => Some(items(value).collect::<Vec<_>>().join(",")),
            Kind::Replicas => Throttled::parse(value).and(Kind::List.normalize(value)),
            Kind::Text | Kind::Password => Some(value.to_owned()),
        }
    }
}

/// One of the broker keys that give a setting its value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Name {
    pub key: &'static str,
    /// How many of the setting's units make one of this key's: 60000 for a key in minutes, where
    /// the setting counts milliseconds.
    pub scale: i64,
}

/// How far a setting is honoured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Support {
    Full,
    /// Checked and reported, but it changes nothing here.
    NoEffect,
    /// Only the default is accepted, for this reason.
    DefaultOnly(&'static str),
}

/// When a setting's broker key can be given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Timing {
    AtStart,
    /// At the start, and live for one broker or for all.
    Live,
    /// At the start, and live for all brokers together.
    LiveForCluster,
    /// Live, and not at the start.
    OnlyLive,
}

/// The one declaration of a setting.
#[derive(Debug)]
pub(super) struct Setting {
    /// Its key in the broker's settings.
    pub broker: Option<&'static str>,
    /// Further broker keys, each counting only when none before it is set.
    pub fallbacks: &'static [Name],
    /// The key by which a topic sets its own value.
    pub topic: Option<&'static str>,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub support: Support,
    pub timing: Timing,
    pub help: &'static str,
}

impl Setting {
    pub const fn new(key: &'static str, kind: Kind, help: &'static str) -> Self {
        Self {
            broker: Some(key),
            fallbacks: &[],
            topic: None,
            kind,
            default: None,
            support: Support::Full,
            timing: Timing::AtStart,
            help,
        }
    }

    pub const fn default(self, value: &'static str) -> Self {
        Self {
            default: Some(value),
            ..self
        }
    }

    pub const fn or(self, fallbacks: &'static [Name]) -> Self {
        Self { fallbacks, ..self }
    }

    /// Gives it a topic key. Such a setting is live, since topics follow theirs as they change.
    pub const fn topic(self, key: &'static str) -> Self {
        Self {
            topic: Some(key),
            timing: Timing::Live,
            ..self
        }
    }

    pub const fn timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }

    /// Makes the declared key a topic's, with none for the broker.
    pub const fn topic_only(self) -> Self {
        Self {
            topic: self.broker,
            broker: None,
            ..self
        }
    }

    pub const fn no_effect(self) -> Self {
        Self {
            support: Support::NoEffect,
            ..self
        }
    }

    pub const fn default_only(self, reason: &'static str) -> Self {
        Self {
            support: Support::DefaultOnly(reason),
            ..self
        }
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.kind, Kind::Password)
    }

    /// Its broker keys, the strongest first.
    pub fn names(&self) -> impl Iterator<Item = Name> {
        let first = self.broker.map(|key| Name { key, scale: 1 });
        first.into_iter().chain(self.fallbacks.iter().copied())
    }

    /// The kind of value under one of its keys: Kafka counts hours and minutes in 32 bits.
    pub fn kind_of(&self, name: Name) -> Kind {
        match self.kind {
            Kind::Long(min) if name.scale > 1 => Kind::Int(min, i32::MAX.into()),
            kind => kind,
        }
    }

    /// Checks the value given under one of its keys, and returns its standard spelling.
    pub fn check(&self, name: Name, value: &str) -> Result<String, String> {
        let key = name.key;
        let kind = self.kind_of(name);
        let refusal = |allowed: &str| format!("{key} must be {allowed}, not {}", quote(value));
        let normal = kind.normalize(value.trim());
        match (self.support, self.default) {
            (Support::DefaultOnly(reason), Some(only)) if normal.as_deref() != Some(only) => {
                Err(format!("{}: {reason}", refusal(only)))
            }
            _ => normal.ok_or_else(|| refusal(&kind.allowed())),
        }
    }
}

/// The warning for a key that is accepted and changes nothing.
pub(super) fn no_effect_warning(key: &str) -> String {
    let note = match key {
        "zookeeper.connect" => ": controller.quorum.voters says where the quorum is",
        "metadata.log.dir" => ": metadata is kept in the first of log.dirs",
        _ => "",
    };
    format!("{key} has no effect in Penstock{note}")
}
