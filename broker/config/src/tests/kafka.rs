//! Holds the declarations against Apache Kafka's list of settings, and writes the reference
//! tables of `docs/configuration.md` from both.

use std::{env, fs};

use crate::Config;
use crate::catalog::{ALL, by_broker_key, by_topic_key};
use crate::foreign::REFUSED;
use crate::setting::{Name, Setting, Support, Timing};

const TYPES: [&str; 9] = [
    "BOOLEAN", "STRING", "INT", "SHORT", "LONG", "DOUBLE", "LIST", "CLASS", "PASSWORD",
];
const MARK: &str =
    "<!-- The rest of this page is generated from broker/config/src/catalog.rs. -->\n";
const REGENERATE: &str = "PENSTOCK_TEST_WRITE_DOCS=1 cargo test -p penstock-config";

/// The key, type and default of each of Kafka's broker or topic settings.
fn kafka(scope: &'static str) -> impl Iterator<Item = [&'static str; 3]> {
    let lines = include_str!("../fixtures/kafka-4.4.0.tsv").lines();
    let rows = lines.filter_map(move |line| line.strip_prefix(scope)?.strip_prefix('\t'));
    rows.map(|row| row.split('\t').collect::<Vec<_>>().try_into().unwrap())
}

#[test]
fn every_broker_key_of_kafka_is_known_and_its_default_accepted() {
    assert!(kafka("broker").count() > 300);
    for [key, _, default] in kafka("broker") {
        let given = !default.starts_with('(');
        let line = format!("{key}={}", if given { default } else { "" });
        let secures = key.starts_with("sasl.") || key.starts_with("ssl.");
        match Config::load(None, [], &[line]) {
            Ok(config) => {
                let warnings = config.warnings().join("\n");
                assert!(
                    !secures && !warnings.contains("not a setting"),
                    "{key}: {warnings}"
                );
            }
            Err(error) if secures => assert!(error.to_string().contains("no listener is secured")),
            Err(error) if key == "group.consumer.migration.policy" => {
                assert!(error.to_string().contains("only while it is empty"));
            }
            Err(error) => assert!(!given && by_broker_key(key).is_some(), "{error}"),
        }
    }
}

#[test]
fn kafkas_topic_keys_are_all_declared_and_types_are_kafkas() {
    assert!(kafka("topic").count() > 30);
    let kind = |(setting, name): (&Setting, Name)| TYPES[setting.kind_of(name).id() as usize - 1];
    for [key, theirs, _] in kafka("topic").filter(|row| !row[0].starts_with("internal.")) {
        assert_eq!(by_topic_key(key).map(kind), Some(theirs), "{key}");
    }
    // Kafka's type for this list is a plain string.
    for [key, theirs, _] in kafka("broker").filter(|row| row[0] != "listener.security.protocol.map")
    {
        assert_eq!(by_broker_key(key).map_or(theirs, kind), theirs, "{key}");
    }
}

#[test]
fn every_default_passes_its_own_declaration_and_no_key_is_declared_twice() {
    for setting in ALL {
        if let Some(default) = setting.default {
            assert_eq!(
                setting.check(Name { key: "", scale: 1 }, default).unwrap(),
                default
            );
        }
        for name in setting.names() {
            assert_eq!(
                by_broker_key(name.key).unwrap().0.help,
                setting.help,
                "{}",
                name.key
            );
        }
    }
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
    let page = fs::read_to_string(path).unwrap();
    let (prose, tables) = page.split_once(MARK).expect("the page has lost its mark");
    if env::var_os("PENSTOCK_TEST_WRITE_DOCS").is_some() {
        fs::write(path, format!("{prose}{MARK}{}", reference())).unwrap();
    } else {
        assert!(
            tables == reference(),
            "docs/configuration.md is stale; run: {REGENERATE}"
        );
    }
}

fn reference() -> String {
    let settings = |wanted: fn(&Setting) -> bool| ALL.iter().filter(move |setting| wanted(setting));
    let columns = |s: &Setting| {
        [
            broker_keys(s),
            shown(s.default),
            allowed(s),
            s.help.to_owned(),
        ]
    };
    let broker = settings(|s| s.topic.is_none() && s.timing == Timing::AtStart);
    let live = settings(|s| s.topic.is_none() && s.timing != Timing::AtStart);
    let row = |s: &&Setting| columns(s).join(" | ");
    let topic_row = |s: &&Setting| format!("{} | {}", shown(s.topic), columns(s).join(" | "));
    let topic = settings(|s| s.topic.is_some() && s.support != Support::NoEffect).map(topic_row);
    let idle = settings(|s| s.support == Support::NoEffect).map(topic_row);
    let differing = ALL.iter().filter_map(|setting| {
        let ours = shown(setting.default);
        let theirs = kafka_default(setting)?;
        (ours != theirs).then(|| format!("{} | {ours} | {theirs}", broker_keys(setting)))
    });
    let refused = REFUSED
        .iter()
        .map(|&(key, harmless, reason)| match harmless {
            "" => format!("`{key}` | empty | {reason}"),
            _ => format!("`{key}` | empty or `{harmless}` | {reason}"),
        });
    let topic_header = "Topic key | Broker key | Default | Allowed | Meaning";
    [
        table(
            "Defaults that differ from Kafka 4.4.0",
            "Key | Penstock | Kafka",
            differing,
        ),
        table(
            "Broker settings",
            "Key | Default | Allowed | Meaning",
            broker.map(row),
        ),
        table(
            "Broker settings that are given while it runs",
            "Key | Default | Allowed | Meaning",
            live.map(row),
        ),
        table("Topic settings", topic_header, topic),
        table("Topic settings with no effect", topic_header, idle),
        table(
            "Kafka settings that stop the start",
            "Key | Unless it is | Why",
            refused,
        ),
    ]
    .concat()
}

fn table(title: &str, header: &str, rows: impl Iterator<Item = String>) -> String {
    let rule = "|---".repeat(header.split('|').count());
    let rows: String = rows.map(|row| format!("| {row} |\n")).collect();
    format!("\n## {title}\n\n| {header} |\n{rule}|\n{rows}")
}

fn broker_keys(setting: &Setting) -> String {
    let keys: Vec<_> = setting
        .names()
        .map(|name| format!("`{}`", name.key))
        .collect();
    if keys.is_empty() {
        "none".to_owned()
    } else {
        keys.join(", else ")
    }
}

fn allowed(setting: &Setting) -> String {
    match setting.support {
        Support::DefaultOnly(reason) => format!("only the default: {reason}"),
        _ => setting.kind.allowed(),
    }
}

fn shown(value: Option<&str>) -> String {
    match value {
        None | Some("" | "(unset)" | "(empty)") => "unset".to_owned(),
        Some("(required)") => "required".to_owned(),
        Some(value) => format!("`{value}`"),
    }
}

/// What Kafka does when none of a setting's keys is given, if it has the setting.
fn kafka_default(setting: &Setting) -> Option<String> {
    let find = |scope, key| {
        kafka(scope)
            .find(|row| row[0] == key)
            .map(|row| shown(Some(row[2])))
    };
    if let Some(key) = setting.topic {
        return find("topic", key);
    }
    let defaults: Vec<_> = setting
        .names()
        .filter_map(|name| find("broker", name.key))
        .collect();
    defaults
        .iter()
        .find(|&default| default != "unset")
        .or(defaults.first())
        .cloned()
}
