//! Sorts the keys that aren't Penstock's broker settings: refused, misplaced, mistyped, or safe
//! to go on without.
//!
//! A key that could change safety or access is never merely warned about. Such keys can hold
//! secrets, so a value is repeated only when it is a number or a well-known word.

use super::entry::Entry;
use super::error::Origin;
use super::listeners::Listeners;
use super::setting::no_effect_warning;
use super::{catalog, spelling};

/// Kafka's broker keys, of 4.4.0 and earlier, that change nothing here.
const NO_EFFECT: &str = include_str!("keys/no-effect.txt");
/// The keys of Kafka's producer, consumer and admin client that no broker has.
const CLIENT: &str = include_str!("keys/client.txt");

const NO_TOKENS: &str = "delegation tokens are not supported";
const NO_PLUGINS: &str = "Java plug-ins can't be loaded";
const LIVE_QUOTAS: &str = "quotas are set while the cluster runs";
const DEFAULT_PRINCIPAL_BUILDER: &str =
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";

/// Keys that stop the start: the key, the value that asks for nothing, and the reason. An empty
/// value asks for nothing either.
pub(super) const REFUSED: &[(&str, &str, &str)] = &[
    ("delegation.token.secret.key", "", NO_TOKENS),
    ("delegation.token.master.key", "", NO_TOKENS),
    (
        "principal.builder.class",
        DEFAULT_PRINCIPAL_BUILDER,
        NO_PLUGINS,
    ),
    ("security.providers", "", NO_PLUGINS),
    ("config.providers", "", NO_PLUGINS),
    ("create.topic.policy.class.name", "", NO_PLUGINS),
    ("alter.config.policy.class.name", "", NO_PLUGINS),
    ("client.quota.callback.class", "", NO_PLUGINS),
    ("quota.producer.default", "", LIVE_QUOTAS),
    ("quota.consumer.default", "", LIVE_QUOTAS),
    (
        "max.connection.creation.rate",
        "2147483647",
        "only the number of connections is limited",
    ),
    (
        "remote.log.storage.system.enable",
        "false",
        "tiered storage is not supported",
    ),
    (
        "cordoned.log.dirs",
        "",
        "every data folder takes new partitions",
    ),
];

/// Keys that belong elsewhere: the key, what it is, the broker lines that were meant, and what
/// stands for `{}` in them when the value can't be repeated.
const MISPLACED: &[(&str, &str, &str, &str)] = &[
    (
        "security.protocol",
        CLIENTS,
        "listeners={}://:9092\nsecurity.inter.broker.protocol={}",
        "PROTOCOL",
    ),
    ("sasl.mechanism", CLIENTS, SASL_LINES, "MECHANISM"),
    ("sasl.mechanisms", CLIENTS, SASL_LINES, "MECHANISM"),
    ("acks", PRODUCERS, ACKS_LINES, ""),
    ("request.required.acks", PRODUCERS, ACKS_LINES, ""),
    (
        "max.request.size",
        PRODUCERS,
        "message.max.bytes={}",
        "BYTES",
    ),
    (
        "bootstrap.servers",
        CLIENTS,
        "listeners=PLAINTEXT://HOST:PORT",
        "",
    ),
    (
        "allow.auto.create.topics",
        CLIENTS,
        "auto.create.topics.enable={}",
        "true",
    ),
    (
        "replication.factor",
        TOPICS,
        "default.replication.factor={}",
        "COUNT",
    ),
    ("partitions", TOPICS, "num.partitions={}", "COUNT"),
    ("host.name", REMOVED, "listeners=PLAINTEXT://HOST:9092", ""),
    ("port", REMOVED, "listeners=PLAINTEXT://HOST:{}", "PORT"),
    (
        "advertised.host.name",
        REMOVED,
        "advertised.listeners=PLAINTEXT://HOST:9092",
        "",
    ),
    (
        "advertised.port",
        REMOVED,
        "advertised.listeners=PLAINTEXT://HOST:{}",
        "PORT",
    ),
    (
        "log.message.timestamp.difference.max.ms",
        REMOVED,
        "log.message.timestamp.before.max.ms={}\nlog.message.timestamp.after.max.ms={}",
        "MS",
    ),
];
const CLIENTS: &str = "a client's setting, not a broker's";
const PRODUCERS: &str = "a producer's setting, not a broker's";
const TOPICS: &str = "a topic's setting, not a broker's";
const REMOVED: &str = "a setting of older Kafka releases";
const SASL_LINES: &str = "listeners=SASL_SSL://:9092\nsasl.enabled.mechanisms={}";
const ACKS_LINES: &str = "# Each producer chooses its acks. These decide what acks=all waits for:\n\
                          min.insync.replicas=1\nlog.flush.interval.messages=1";

/// Values that are safe to repeat, beside numbers.
const WORDS: &str = "PLAINTEXT SSL SASL_PLAINTEXT SASL_SSL PLAIN SCRAM-SHA-256 SCRAM-SHA-512 \
                     GSSAPI OAUTHBEARER true false delete compact CreateTime LogAppendTime";

/// What becomes of a key. The caller puts the key's origin before the message.
pub(super) enum Verdict {
    Accept,
    Warn(String),
    Stop(String),
}

pub(super) fn judge(entry: &Entry) -> Verdict {
    let key = entry.key.as_str();
    let value = entry.value.as_str();
    let bare = value.split('#').next().unwrap_or_default().trim();
    if let Some(&(_, harmless, reason)) = REFUSED.iter().find(|refused| refused.0 == key) {
        if value.is_empty() || (!bare.is_empty() && bare.eq_ignore_ascii_case(harmless)) {
            return Verdict::Accept;
        }
        return Verdict::Stop(format!("{key} can't be honoured: {reason}"));
    }
    if let Some(message) = misplaced(key, bare) {
        return Verdict::Stop(message);
    }
    let scoped = Some(unscoped(key)).filter(|inner| *inner != key);
    if layer(key).is_some() {
        return judge_security(key, value);
    }
    if keys(NO_EFFECT).any(|known| known == scoped.unwrap_or(key)) {
        return Verdict::Warn(no_effect_warning(key));
    }
    if scoped.is_some() {
        return Verdict::Stop(format!(
            "{key} can't be honoured: only TLS and SASL settings can be given for a single listener"
        ));
    }
    unknown(entry)
}

/// Whether one of Kafka's variables asks for nothing that the node lacks, though its key would stop
/// a start from a file. Compose files and shells often have such variables, and Kafka ignores them.
pub(super) fn is_harmless(entry: &Entry, all: &[Entry], listeners: &Listeners) -> bool {
    if !matches!(&entry.origin, Origin::Variable(name) if name.starts_with("KAFKA_")) {
        return false;
    }
    let given = |key| all.iter().find(|other| other.key == key);
    let value = entry.value.to_uppercase();
    match entry.key.as_str() {
        "security.protocol" => listeners.protocols.values().any(|it| *it == value),
        "sasl.mechanism" | "sasl.mechanisms" => given("sasl.enabled.mechanisms")
            .is_some_and(|enabled| enabled.value.to_uppercase().contains(&value)),
        "port" | "advertised.port" | "host.name" | "advertised.host.name" => {
            let is_named = |it: &Entry| !it.origin.to_string().starts_with("PENSTOCK_IMAGE_");
            value == "9092" || given("advertised.listeners").is_some_and(is_named)
        }
        "client.listener.name" | "client.sasl.mechanism" => true,
        key => layer(key).is_none() && keys(CLIENT).any(|client| client == key),
    }
}

/// The two ways in which a listener can be secured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layer {
    Tls,
    Sasl,
}

/// The layer that a key is about, however it is spelled.
pub(super) fn layer(key: &str) -> Option<Layer> {
    let plain = spelling::plain(unscoped(key));
    let has = |prefix| spelling::unprefixed(&plain).any(|key| key.starts_with(prefix));
    if has("sasl.") || (key != unscoped(key) && plain.contains(".sasl.")) {
        Some(Layer::Sasl)
    } else {
        (has("ssl.") || has("tls.")).then_some(Layer::Tls)
    }
}

/// `listener.name.NAME.key` sets `key` for one listener.
fn unscoped(key: &str) -> &str {
    let scoped = key.strip_prefix("listener.name.");
    scoped
        .and_then(|rest| Some(rest.split_once('.')?.1))
        .unwrap_or(key)
}

/// For a TLS or SASL key that isn't declared.
pub(super) fn judge_security(key: &str, value: &str) -> Verdict {
    // These tune Java's own machinery, or mechanisms that can't be enabled.
    const IDLE: [&str; 9] = [
        "sasl.kerberos.",
        "sasl.login.",
        "sasl.oauthbearer.",
        "ssl.allow.",
        "ssl.keymanager.algorithm",
        "ssl.protocol",
        "ssl.provider",
        "ssl.secure.random.implementation",
        "ssl.trustmanager.algorithm",
    ];
    let inner = unscoped(key);
    if key.ends_with(".class") && value.is_empty() {
        Verdict::Accept
    } else if key.ends_with(".class") {
        Verdict::Stop(format!("{key} can't be honoured: {NO_PLUGINS}"))
    } else if IDLE.iter().any(|idle| inner.starts_with(idle)) {
        Verdict::Warn(no_effect_warning(key))
    } else {
        let own = Vec::from_iter(catalog::ALL.iter().filter_map(|setting| setting.broker));
        let near = spelling::nearest(inner, &own, std::iter::empty());
        let hint = near.map(|near| format!("; did you mean {near}?"));
        Verdict::Stop(format!(
            "{key} is not a setting{}",
            hint.unwrap_or_default()
        ))
    }
}

/// The number of replicas that an entry for one of Kafka's internal topics asks for.
pub(super) fn replica_count(Entry { key, value, .. }: &Entry) -> Option<i64> {
    let counts = key.ends_with(".replication.factor") || key.ends_with(".min.isr");
    let count = value.split('#').next()?.trim().parse().ok();
    count.filter(|_| counts && keys(NO_EFFECT).any(|known| known == key))
}

fn misplaced(key: &str, value: &str) -> Option<String> {
    let word = WORDS
        .split(' ')
        .find(|word| word.eq_ignore_ascii_case(value));
    let shown = word.or(value.parse::<f64>().is_ok().then_some(value));
    let (what, lines) = match MISPLACED.iter().find(|misplaced| misplaced.0 == key) {
        Some(&(_, what, lines, unshown)) => (what, lines.replace("{}", shown.unwrap_or(unshown))),
        None => match catalog::by_topic_key(key).map(|(setting, _)| setting.broker) {
            Some(Some(broker)) => (TOPICS, format!("{broker}={}", shown.unwrap_or("VALUE"))),
            Some(None) => return Some(format!("{key} is {TOPICS}; set it on the topic")),
            None if keys(CLIENT).any(|client| client == key) => {
                return Some(format!("{key} is {CLIENTS}; move it to the client"));
            }
            None => return None,
        },
    };
    let mut message = format!("{key} is {what}. For a broker, write:");
    for line in lines.lines() {
        message += &format!("\n    {line}");
    }
    Some(message)
}

fn unknown(
    Entry {
        key, value, origin, ..
    }: &Entry,
) -> Verdict {
    let own: Vec<_> = catalog::ALL
        .iter()
        .flat_map(|s| s.names())
        .map(|name| name.key)
        .collect();
    let others = (catalog::ALL.iter().filter_map(|setting| setting.topic))
        .chain(REFUSED.iter().map(|refused| refused.0))
        .chain(MISPLACED.iter().map(|misplaced| misplaced.0))
        .chain(keys(NO_EFFECT));
    if let Some(near) = spelling::nearest(key, &own, others) {
        let near = broker_key(near);
        let elsewhere = misplaced(near, "").filter(|_| !own.contains(&near));
        let more = elsewhere
            .map(|message| format!(" {message}"))
            .unwrap_or_default();
        return Verdict::Stop(format!(
            "{key} is not a setting; did you mean {near}?{more}"
        ));
    }
    // A line that lost the backslash before it may be part of a secret: it is not repeated.
    let is_key = key.contains('.')
        && !value.is_empty()
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    if is_key || !matches!(origin, Origin::File { .. }) {
        Verdict::Warn(format!("{key} is not a setting, and is ignored"))
    } else if value.contains('=') {
        Verdict::Stop("this is not of the form key=value; a key has no spaces in it".to_owned())
    } else {
        Verdict::Warn("this is not a setting, and is ignored".to_owned())
    }
}

/// The one broker key that does the job of `key`, or else `key` itself.
fn broker_key(key: &'static str) -> &'static str {
    let line = MISPLACED
        .iter()
        .find(|misplaced| misplaced.0 == key)
        .map(|misplaced| misplaced.2);
    let only = line
        .and_then(|line| line.strip_suffix("={}"))
        .filter(|key| !key.contains('='));
    only.or_else(|| catalog::by_topic_key(key)?.0.broker)
        .unwrap_or(key)
}

fn keys(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}
