//! Finds the differences between two replies, apart from those that two Kafkas would show too.
//!
//! - An id that a broker makes up may differ, but must stand for the same id of the other broker
//!   wherever it appears.
//! - The entries of a list are matched by what they are about, since Kafka's order is often that
//!   of a hash table.
//! - A listing is compared only for the names of this sequence, since others share the brokers.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::ApiKey;
use serde_json::{Map, Value};

pub const ABSENT: &str = "absent";
pub const PRESENT: &str = "present";

pub const NIL: &str = "00000000-0000-0000-0000-000000000000";

/// Fields that hold a made-up id, with its kind and the value that means none.
const IDS: [(&str, &str, &str); 6] = [
    ("cluster_id", "cluster", "\"\""),
    ("leader", "member", "\"\""),
    ("member_id", "member", "\"\""),
    ("producer_id", "producer", "-1"),
    ("session_id", "session", "0"),
    ("topic_id", "topic", NIL),
];
const FREE_TEXT: [&str; 4] = [
    "batch_index_error_message",
    "documentation",
    "error_message",
    "log_dir",
];
/// Numbers that depend on the clock or the machine. Only their being −1 is compared.
const LOCAL: [&str; 8] = [
    "last_caught_up_timestamp",
    "last_fetch_timestamp",
    "last_timestamp",
    "log_append_time_ms",
    "port",
    "total_bytes",
    "transaction_start_time_ms",
    "usable_bytes",
];
/// Positions in a metadata log, of which each broker has its own.
const QUORUM: [&str; 3] = ["high_watermark", "leader_epoch", "log_end_offset"];

/// Fields that name an entry of a list.
#[rustfmt::skip]
const NAMES: [&str; 8] = [
    "name", "topic", "topic_name", "group_id", "transactional_id", "resource_name", "user", "entity",
];
/// Fields that also tell it from its neighbours.
#[rustfmt::skip]
const KEYS: [&str; 20] = [
    "api_key", "base_offset", "entity_type", "first_offset", "group_instance_id", "host", "index",
    "key", "mechanism", "member_id", "offset_delta", "operation", "partition", "partition_id",
    "partition_index", "pattern_type", "permission_type", "principal", "producer_id", "resource_type",
];
/// Lists that may have entries that the request didn't name.
#[rustfmt::skip]
const LISTINGS: [&str; 7] = [
    "entries", "groups", "replica_election_results", "resources", "results", "topics",
    "transaction_states",
];

#[derive(Debug, PartialEq)]
pub struct Difference {
    /// Field names with dots between them, each list's followed by its entry's key in brackets.
    pub path: String,
    /// The same without the keys.
    pub field: String,
    pub penstock: String,
    pub kafka: String,
}

/// The ids that go together, as their kind, Penstock's and Kafka's.
#[derive(Default)]
pub struct Ids(Vec<(&'static str, String, String)>);

impl Ids {
    pub fn kafkas(&self, kind: &str, penstocks: &str) -> Option<&str> {
        let found = self.0.iter().find(|it| it.0 == kind && it.1 == penstocks);
        found.map(|it| it.2.as_str())
    }

    fn penstocks(&self, field: &str, kafkas: &str) -> Option<&str> {
        let kind = IDS.iter().find(|it| it.0 == field)?.1;
        let found = self.0.iter().find(|it| it.0 == kind && it.2 == kafkas);
        found.map(|it| it.1.as_str())
    }

    /// Whether the two go together, which they do from now on if both are new.
    fn agree(&mut self, field: &str, penstocks: &str, kafkas: &str) -> bool {
        let Some(&(_, kind, none)) = IDS.iter().find(|it| it.0 == field) else {
            return penstocks == kafkas;
        };
        if [penstocks, kafkas]
            .iter()
            .any(|id| [none, "None"].contains(id))
        {
            return penstocks == kafkas;
        }
        if self.kafkas(kind, penstocks).is_none() && self.penstocks(field, kafkas).is_none() {
            self.0.push((kind, penstocks.into(), kafkas.into()));
        }
        self.kafkas(kind, penstocks) == Some(kafkas)
    }
}

pub struct Comparison<'a> {
    pub api: ApiKey,
    pub request: &'a str,
    /// What every name of this sequence contains.
    pub prefix: &'a str,
    pub ids: &'a mut Ids,
    pub found: Vec<Difference>,
}

impl Comparison<'_> {
    pub fn of(mut self, penstock: &Value, kafka: &Value) -> Vec<Difference> {
        let [penstock, kafka] = [penstock, kafka].map(|reply| match self.api {
            ApiKey::Fetch => regrouped(reply),
            _ => reply.clone(),
        });
        self.values("", "", Some(&penstock), Some(&kafka));
        self.found
    }

    fn values(&mut self, path: &str, field: &str, ours: Option<&Value>, theirs: Option<&Value>) {
        let name = field.rsplit('.').next().unwrap();
        let shown = match (ours, theirs) {
            (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
                return self.objects((path, field), ours, theirs);
            }
            (Some(Value::Array(ours)), Some(Value::Array(theirs)))
                if ours.iter().chain(theirs).any(Value::is_object) =>
            {
                let (ours, theirs) = (
                    self.keyed(name, ours, false),
                    self.keyed(name, theirs, true),
                );
                for key in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
                    let (ours, theirs) = (ours.get(key).copied(), theirs.get(key).copied());
                    self.values(&format!("{path}[{key}]"), field, ours, theirs);
                }
                return;
            }
            _ => [ours, theirs].map(|value| self.shown(name, value)),
        };
        let [penstock, kafka] = shown;
        if !self.ids.agree(name, &penstock, &kafka) {
            self.found.push(Difference {
                path: path.to_owned(),
                field: field.to_owned(),
                penstock,
                kafka,
            });
        }
    }

    /// A hang-up or another error code is one difference, whatever else follows from that.
    fn objects(
        &mut self,
        at: (&str, &str),
        ours: &Map<String, Value>,
        theirs: &Map<String, Value>,
    ) {
        let differs = |name: &&str| ours.get(*name) != theirs.get(*name);
        let cause = ["connection", "error_code"].into_iter().find(differs);
        let mut names = Vec::from_iter(BTreeSet::from_iter(ours.keys().chain(theirs.keys())));
        names.retain(|name| cause.is_none_or(|cause| *name == cause));
        // A new id is learnt before a list is matched by it.
        names.sort_by_key(|name| ours.get(*name).is_some_and(Value::is_array));
        for name in names {
            let (path, field) = (format!("{}.{name}", at.0), format!("{}.{name}", at.1));
            self.values(&path, &field, ours.get(name), theirs.get(name));
        }
    }

    fn shown(&self, name: &str, value: Option<&Value>) -> String {
        let is_local =
            LOCAL.contains(&name) || self.api == ApiKey::DescribeQuorum && QUORUM.contains(&name);
        match value {
            None => ABSENT.into(),
            Some(_) if FREE_TEXT.contains(&name) => PRESENT.into(),
            Some(Value::String(text)) if !is_local || text == "-1" => text.clone(),
            Some(Value::Array(items)) if !items.iter().any(Value::is_object) => {
                let mut items = Vec::from_iter(items.iter().map(|it| self.shown("", Some(it))));
                if name == "partitions" || name.ends_with("_names") || name.ends_with("_filters") {
                    items.sort();
                }
                format!("[{}]", items.join(", "))
            }
            Some(_) => PRESENT.into(),
        }
    }

    fn keyed<'v>(
        &self,
        list: &str,
        entries: &'v [Value],
        is_kafkas: bool,
    ) -> BTreeMap<String, &'v Value> {
        let mut keyed = BTreeMap::new();
        for entry in entries {
            let part = |field: &&str| match entry.get(*field)? {
                Value::String(text) if ["None", "\"\""].contains(&text.as_str()) => None,
                Value::String(text) => {
                    let known = self.ids.penstocks(field, text).filter(|_| is_kafkas);
                    Some(known.unwrap_or(text).to_owned())
                }
                Value::Array(parts) => {
                    let parts = BTreeSet::from_iter(parts.iter().map(Value::to_string));
                    Some(String::from_iter(parts))
                }
                _ => None,
            };
            let name = NAMES.iter().find_map(part);
            let is_foreign = |name: &String| {
                !name.contains(self.prefix) && !self.request.contains(name.as_str())
            };
            let is_listing = LISTINGS.contains(&list) && self.api != ApiKey::AlterClientQuotas;
            if is_listing && name.as_ref().is_some_and(is_foreign) {
                continue;
            }
            let name = name.or_else(|| part(&"topic_id"));
            // A produced batch's offset is an answer, where a fetched one's says which it is.
            let keys = KEYS
                .iter()
                .filter(|it| list == "records" || **it != "base_offset");
            let mut key = Vec::from_iter(name.into_iter().chain(keys.filter_map(part))).join(" ");
            while keyed.contains_key(&key) {
                key.push('\'');
            }
            keyed.insert(key, entry);
        }
        keyed
    }
}

/// A Fetch reply with one entry for each topic. Kafka puts the partitions that fail early last.
fn regrouped(reply: &Value) -> Value {
    let mut reply = reply.clone();
    let Some(Value::Array(entries)) = reply.get_mut("responses") else {
        return reply;
    };
    for mut entry in std::mem::take(entries) {
        let is_same = |it: &&mut Value| {
            ["topic", "topic_id"]
                .iter()
                .all(|key| it[key] == entry[key])
        };
        match entries.iter_mut().find(is_same) {
            Some(first) => {
                let more = entry["partitions"].as_array_mut().unwrap();
                first["partitions"].as_array_mut().unwrap().append(more);
            }
            None => entries.push(entry),
        }
    }
    reply
}

#[test]
fn only_order_ids_and_texts_may_differ() {
    use kafka_protocol::messages::CreateTopicsResponse;
    use kafka_protocol::messages::create_topics_response::CreatableTopicResult;

    use crate::driver::text;

    let reply = |topics: &[(&str, u128, i16)]| {
        let topics = topics.iter().map(|&(name, id, code)| {
            new!(CreatableTopicResult {
                name: text(name).into(),
                topic_id: uuid::Uuid::from_u128(id),
                error_code: code,
                error_message: Some(text(&format!("\"{id}\", }}"))),
            })
        });
        crate::tree::of(&CreateTopicsResponse::default().with_topics(topics.collect()))
    };
    let (ours, mut ids) = (reply(&[("my-a", 1, 0), ("my-b", 2, 0)]), Ids::default());
    let mut differing = |theirs: &[(&str, u128, i16)]| {
        let comparison = Comparison {
            api: ApiKey::CreateTopics,
            request: "",
            prefix: "my-",
            ids: &mut ids,
            found: Vec::new(),
        };
        let found = comparison.of(&ours, &reply(theirs));
        String::from_iter(found.into_iter().map(|it| it.path))
    };
    let (a, b) = (("my-a", 11, 0), ("my-b", 12, 0));
    assert_eq!(differing(&[b, ("other", 13, 0), a]), "");
    assert_eq!(differing(&[a]), ".topics[\"my-b\"]");
    assert_eq!(differing(&[a, b, b]), ".topics[\"my-b\"']");
    assert_eq!(
        differing(&[a, ("my-b", 11, 0)]),
        ".topics[\"my-b\"].topic_id"
    );
    assert_eq!(
        differing(&[a, ("my-b", 0, 36)]),
        ".topics[\"my-b\"].error_code"
    );
}
