//! A topic's settings over the broker's, and how both are described.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;
use crate::{Described, TopicConfig};

const MAX: &str = "9223372036854775807";

fn own(settings: &str) -> BTreeMap<String, String> {
    let pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
    pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}

fn row<'a>(rows: &'a [Described], name: &str) -> &'a Described {
    rows.iter().find(|row| row.name == name).unwrap()
}

#[test]
fn setting_one_flush_key_anywhere_leaves_the_other_unlimited() {
    let scheduler = "log.flush.scheduler.interval.ms=70";
    for (broker, topic, messages, ms, loss) in [
        ("", "", Some(1), None, "nothing"),
        ("", "flush.ms=0", None, Some(0), "nothing"),
        ("", "flush.ms=50", None, Some(50), "last 50 ms"),
        ("", "flush.messages=1000", Some(1000), None, "up to 999 "),
        (
            "",
            &format!("flush.messages={MAX}"),
            None,
            None,
            "whatever the kernel",
        ),
        (
            "",
            &format!("flush.ms={MAX}"),
            None,
            None,
            "whatever the kernel",
        ),
        ("log.flush.interval.ms=50", "", None, Some(50), "last 50 ms"),
        (
            "log.flush.interval.ms=50",
            "flush.messages=9",
            Some(9),
            Some(50),
            "8 acknowledged",
        ),
        (
            "log.flush.interval.messages=9",
            "flush.messages=1",
            Some(1),
            None,
            "nothing",
        ),
        (scheduler, "", Some(1), None, "nothing"),
        (
            scheduler,
            "flush.messages=9",
            Some(9),
            Some(70),
            "last 70 ms",
        ),
    ] {
        let resolved = load(broker).topic(&own(topic)).unwrap();
        let policy = (resolved.flush_messages, resolved.flush_interval);
        assert_eq!(
            policy,
            (messages, ms.map(Duration::from_millis)),
            "{broker} {topic}"
        );
        assert_mentions(&resolved.power_cut_loss(), &[loss]);
    }
}

#[test]
fn only_a_lazy_flush_policy_is_warned_of() {
    assert_one_warning(
        "log.flush.interval.messages=1000",
        &["less safe", "up to 999"],
    );
    assert_one_warning(
        "log.flush.interval.ms=10",
        &["log.flush.interval.ms is less safe"],
    );
    assert_eq!(
        load("log.flush.interval.messages=9\nlog.flush.interval.ms=0").warnings(),
        [""; 0]
    );
}

#[test]
fn a_topic_overrides_the_broker_which_overrides_the_defaults() {
    let broker = load(
        "log.retention.hours=1\nlog.retention.minutes=2\nlog.roll.hours=3\n\
         log.segment.bytes=5000\nmessage.max.bytes=6",
    );
    let topic = own(
        "segment.bytes=1024 retention.bytes=7 message.timestamp.type=LogAppendTime \
                     message.timestamp.before.max.ms=8 unclean.leader.election.enable=true preallocate=true",
    );
    let expected = TopicConfig {
        compaction: None,
        only_compacts: false,
        compression: None,
        uses_reserve: false,
        flush_messages: Some(1),
        flush_interval: None,
        segment_bytes: 1024,
        segment_age: Duration::from_secs(3 * 3600),
        retention_bytes: Some(7),
        retention_age: Some(Duration::from_secs(120)),
        index_interval_bytes: 4096,
        max_message_bytes: 6,
        log_append_time: true,
        timestamp_before_max_ms: 8,
        timestamp_after_max_ms: 3_600_000,
        unclean_election: true,
        leader_throttled: Default::default(),
        follower_throttled: Default::default(),
    };
    assert_eq!(broker.topic(&topic).unwrap(), expected);
    let kept = load("log.retention.hours=-1").topic(&own("")).unwrap();
    assert_eq!((kept.retention_age, kept.retention_bytes), (None, None));
    assert!(!kept.unclean_election);
}

#[test]
fn a_bad_topic_setting_is_refused_in_words_for_the_client() {
    let config = load("");
    for (setting, cause) in [
        ("colour=red", "Unknown topic config name: 'colour'"),
        ("retention.sm=1", "did you mean retention.ms?"),
        ("log.retention.hours=1", "did you mean retention.ms?"),
        (
            "segment.bytes=1023",
            "segment.bytes must be a whole number from 1024",
        ),
        ("flush.messages=0", "flush.messages must be"),
        ("retention.ms=", "retention.ms must be"),
        ("min.cleanable.dirty.ratio=NaN", "from 0 to 1"),
        ("cleanup.policy=compress", "a list of compact and delete"),
        (
            "compression.type=brotli",
            "must be producer or uncompressed",
        ),
        ("remote.storage.enable=true", "tiered storage"),
    ] {
        assert_mentions(
            &config.topic(&own(setting)).unwrap_err().to_string(),
            &[cause],
        );
    }
}

#[test]
fn a_topic_is_described_with_values_in_force_and_their_sources() {
    let config = load("log.retention.hours=1\nlog.roll.hours=2");
    let rows = config.describe_topic(&own("retention.ms=+5"));
    let retention = row(&rows, "retention.ms");
    assert_eq!((retention.kind, retention.read_only), (5, false));
    let synonyms = [
        ("retention.ms", "5", 1),
        ("log.retention.hours", "1", 4),
        ("log.retention.ms", "604800000", 5),
    ];
    assert_eq!(
        retention.synonyms,
        synonyms.map(|(k, v, source)| (k, Some(v.into()), source))
    );
    for (name, value, source) in [
        ("retention.ms", "5", 1),
        ("segment.ms", "7200000", 4),
        ("flush.messages", "1", 5),
        ("cleanup.policy", "delete", 5),
        ("compression.type", "producer", 5),
        ("min.insync.replicas", "1", 5),
        ("unclean.leader.election.enable", "false", 5),
    ] {
        let row = row(&rows, name);
        assert_eq!(
            (row.value.as_deref(), row.source),
            (Some(value), source),
            "{name}"
        );
    }
    let lazy = config.describe_topic(&own("flush.ms=5"));
    assert_eq!(row(&lazy, "flush.messages").value.as_deref(), Some(MAX));
}

#[test]
fn a_topic_made_from_a_description_is_the_same_topic() {
    let config = load("log.flush.interval.ms=20\nlog.retention.hours=3\nmin.insync.replicas=1");
    let rows = config.describe_topic(&own(""));
    let copy = rows
        .into_iter()
        .map(|row| (row.name.to_owned(), row.value.unwrap()))
        .collect();
    assert_eq!(
        load("").topic(&copy).unwrap(),
        config.topic(&own("")).unwrap()
    );
}

#[test]
fn the_broker_is_described_under_every_key_of_a_setting() {
    let rows = load("broker.id=3\nlog.retention.minutes=90\nlog.dirs=a,b").describe_broker();
    for (name, value, source) in [
        ("node.id", Some("3"), 4),
        ("log.dirs", Some("a,b"), 4),
        ("log.retention.ms", Some("5400000"), 4),
        ("log.retention.hours", None, 4),
        ("log.roll.hours", Some("168"), 5),
        ("broker.rack", None, 5),
    ] {
        let row = row(&rows, name);
        assert_eq!(
            (row.value.as_deref(), row.source, row.read_only),
            (value, source, name != "log.retention.ms")
        );
    }
}
