//! What a run has compared, and the differences that it has found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use serde_json::Value;

use crate::accepted;
use crate::compare::Difference;

const EXAMPLES: usize = 3;

pub struct Exchange<'a> {
    pub seed: u64,
    pub api: ApiKey,
    pub version: i16,
    pub request: &'a str,
    /// Penstock's, then Kafka's.
    pub replies: &'a [Value; 2],
    pub differences: &'a [Difference],
}

#[derive(Default)]
pub struct Report {
    advertised: Vec<ApiVersion>,
    requests: usize,
    compared: BTreeSet<(i16, i16)>,
    /// How often each row of the docs was met.
    accepted: BTreeMap<&'static str, usize>,
    /// How often each other kind of difference was, with its shortest examples.
    unexpected: BTreeMap<String, (usize, Vec<String>)>,
}

impl Report {
    pub fn new(advertised: Vec<ApiVersion>) -> Report {
        Report {
            advertised,
            ..Report::default()
        }
    }

    pub fn versions(&self, key: i16) -> RangeInclusive<i16> {
        let api = self.advertised.iter().find(|api| api.api_key == key);
        api.map(|api| api.min_version..=api.max_version).unwrap()
    }

    pub fn add(&mut self, exchange: &Exchange<'_>) {
        self.requests += 1;
        self.compared
            .insert((exchange.api as i16, exchange.version));
        for difference in exchange.differences {
            if let Some(row) = accepted::row(exchange, difference) {
                *self.accepted.entry(row).or_default() += 1;
                continue;
            }
            let kind = format!(
                "{:?}{}: Kafka {}, Penstock {}",
                exchange.api, difference.field, difference.kafka, difference.penstock
            );
            let [penstock, kafka] = (exchange.replies.each_ref())
                .map(|reply| reply.to_string().replace("\\\"", "'").replace('"', ""));
            let example = format!(
                "  with PENSTOCK_TEST_SEED={} at {}\n  request:  {}\n  Kafka:    {kafka}\n  Penstock: {penstock}",
                exchange.seed, difference.path, exchange.request
            );
            let (count, shortest) = self.unexpected.entry(kind).or_default();
            *count += 1;
            shortest.push(example);
            shortest.sort_by_key(String::len);
            shortest.truncate(EXAMPLES);
        }
    }

    pub fn agrees(&self) -> bool {
        self.unexpected.is_empty()
    }

    pub fn never_compared(&self) -> Vec<(ApiKey, i16)> {
        let all = self.advertised.iter().flat_map(|api| {
            (api.min_version..=api.max_version).map(|version| (api.api_key, version))
        });
        all.filter(|pair| !self.compared.contains(pair))
            .map(|(key, version)| (ApiKey::try_from(key).unwrap(), version))
            .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requests, versions, kinds) =
            (self.requests, self.compared.len(), self.advertised.len());
        writeln!(
            out,
            "compared {requests} replies, at {versions} versions of {kinds} requests"
        )?;
        for (row, count) in &self.accepted {
            writeln!(out, "accepted {count} times: {row}")?;
        }
        for (kind, (count, examples)) in &self.unexpected {
            writeln!(
                out,
                "DIFFERS {count} times: {kind}\n{}",
                examples.join("\n")
            )?;
        }
        Ok(())
    }
}
