//! One sequence of requests, sent to both brokers, with names that no other sequence has.
//!
//! Once the brokers may have come to hold different things the sequence is over, and nothing more
//! is sent: every later difference would only repeat that one.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Mutex;

use kafka_protocol::messages::{ApiKey, CreateTopicsRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use penstock_client::Pending;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use uuid::Uuid;

use crate::broker::eventually;
use crate::compare::{Comparison, Difference, Ids};
use crate::draw::{Draw, PARTITIONS};
use crate::driver::{Topic, text};
use crate::report::{Exchange, Report};
use crate::site::Site;

/// Penstock's, then Kafka's.
type Both<T> = [T; 2];

pub struct Pair<'a> {
    pub sites: Both<Site>,
    seed: u64,
    rng: StdRng,
    prefix: String,
    ids: Ids,
    /// Each request's versions are used in turn.
    turns: HashMap<i16, u64>,
    has_diverged: bool,
    report: &'a Mutex<Report>,
}

/// A request that both brokers have been sent.
pub struct Sent<R> {
    version: i16,
    description: String,
    requests: Both<R>,
    pending: Both<Pending<R>>,
}

impl<'a> Pair<'a> {
    pub fn new(
        addresses: &Both<String>,
        seed: u64,
        family: u64,
        report: &'a Mutex<Report>,
    ) -> Self {
        Pair {
            sites: addresses.each_ref().map(|address| Site::connect(address)),
            seed,
            rng: StdRng::seed_from_u64(seed << 8 | family),
            prefix: new_prefix(),
            ids: Ids::default(),
            turns: HashMap::new(),
            has_diverged: false,
            report,
        }
    }

    /// Takes this many steps. Whenever the brokers diverge, it begins again under new names.
    pub fn steps<S>(
        &mut self,
        count: usize,
        begin: fn(&mut Self) -> S,
        step: fn(&mut Self, &mut S),
    ) {
        let mut state = begin(self);
        for _ in 0..count {
            if self.has_diverged {
                self.clear();
                state = begin(self);
            }
            step(self, &mut state);
        }
        self.clear();
    }

    fn clear(&mut self) {
        self.sites[1].settle_metadata();
        for site in &mut self.sites {
            site.delete_topics(&self.prefix);
            *site = site.another();
        }
        (self.prefix, self.ids, self.has_diverged) = (new_prefix(), Ids::default(), false);
    }

    /// Ends the sequence after a request that the brokers answer alike and act on differently.
    pub fn diverge(&mut self) {
        self.has_diverged = true;
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    pub fn name(&self, name: &str) -> StrBytes {
        text(&format!("{}{name}", self.prefix))
    }

    /// Creates topics `a` and `b`, the second with these settings, and gives Penstock's ids.
    pub fn create_topics(&mut self, configs: &[(&str, &str)]) -> [Uuid; 2] {
        let topics = [("a", &[][..]), ("b", configs)];
        let topics =
            topics.map(|(name, own)| Topic::named(&self.name(name)).creatable(PARTITIONS, own));
        let request = CreateTopicsRequest::default().with_topics(topics.into());
        let reply = self.ask_at(7, |_| request.clone()).unwrap();
        assert!(reply.topics.iter().all(|topic| topic.error_code == 0));
        [0, 1].map(|index| reply.topics[index].topic_id)
    }

    pub fn next_version(&mut self, key: i16) -> i16 {
        let versions = self.report.lock().unwrap().versions(key);
        let turn = self.turns.entry(key).or_insert(self.seed);
        *turn += 1;
        versions.start() + (*turn % versions.len() as u64) as i16
    }

    /// Compares the replies to a request at its next version, and gives Penstock's.
    pub fn ask<R>(&mut self, make: impl Fn(&Draw<'_>) -> R) -> Option<R::Response>
    where
        R: Request<Response: Debug> + Debug,
    {
        let version = self.next_version(R::KEY);
        self.ask_at(version, make)
    }

    pub fn ask_at<R>(&mut self, version: i16, make: impl Fn(&Draw<'_>) -> R) -> Option<R::Response>
    where
        R: Request<Response: Debug> + Debug,
    {
        let sent = self.send(version, make)?;
        self.receive(sent)
    }

    pub fn send<R>(&mut self, version: i16, make: impl Fn(&Draw<'_>) -> R) -> Option<Sent<R>>
    where
        R: Request + Debug,
    {
        if self.has_diverged {
            return None;
        }
        let rng = StdRng::from_rng(&mut self.rng);
        let draws = [None, Some(&self.ids)].map(|ids| Draw {
            version,
            prefix: &self.prefix,
            rng: rng.clone().into(),
            ids,
            notes: Default::default(),
        });
        let requests = draws.each_ref().map(make);
        let description = format!("v{version} {:?}{}", requests[0], draws[0].notes.borrow());
        let pending = [0, 1].map(|side| {
            let sent = self.sites[side]
                .driver
                .client
                .send(version, &requests[side]);
            sent.unwrap_or_else(|error| panic!("cannot send {description}: {error}"))
        });
        Some(Sent {
            version,
            description,
            requests,
            pending,
        })
    }

    pub fn receive<R: Request<Response: Debug>>(&mut self, sent: Sent<R>) -> Option<R::Response> {
        let (api, [ours, theirs]) = (ApiKey::try_from(R::KEY).unwrap(), sent.pending);
        let (reply, ours) = self.sites[0].receive(ours);
        let (kafka, mut theirs) = (&mut self.sites[1], Some(theirs));
        let theirs = eventually("Kafka to be ready", || {
            let again = || kafka.driver.client.send(sent.version, &sent.requests[1]);
            let pending = theirs.take().map_or_else(again, Ok).unwrap();
            let (_, tree) = kafka.receive(pending);
            // Kafka has the client wait for a block of ids or an abort, where Penstock waits itself.
            let is_busy = tree["error_code"] == "14" || tree["error_code"] == "51";
            (api != ApiKey::InitProducerId || !is_busy).then_some(tree)
        });
        self.compare(api, sent.version, &sent.description, [ours, theirs]);
        reply
    }

    pub fn compare(&mut self, api: ApiKey, version: i16, request: &str, replies: Both<Value>) {
        let comparison = Comparison {
            api,
            request,
            prefix: &self.prefix,
            ids: &mut self.ids,
            found: Vec::new(),
        };
        let differences = comparison.of(&replies[0], &replies[1]);
        self.has_diverged |= differences.iter().any(|it| diverges(api, request, it));
        self.report.lock().unwrap().add(&Exchange {
            seed: self.seed,
            api,
            version,
            request,
            replies: &replies,
            differences: &differences,
        });
        if changes_metadata(api) && !request.contains("validate_only: true") {
            self.sites[1].settle_metadata();
        }
    }
}

impl Drop for Pair<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with PENSTOCK_TEST_SEED={}", self.seed);
        }
    }
}

fn new_prefix() -> String {
    format!("d{}-", &Uuid::new_v4().simple().to_string()[..12])
}

fn changes_metadata(api: ApiKey) -> bool {
    let name = format!("{api:?}");
    [
        "Create",
        "Alter",
        "Incremental",
        "DeleteTopics",
        "DeleteAcls",
    ]
    .iter()
    .any(|start| name.starts_with(start))
}

fn diverges(api: ApiKey, request: &str, difference: &Difference) -> bool {
    let name = format!("{api:?}");
    let only_reads = match api {
        ApiKey::Metadata => request.contains("allow_auto_topic_creation: false"),
        ApiKey::ApiVersions | ApiKey::FindCoordinator | ApiKey::OffsetForLeaderEpoch => true,
        _ => ["Describe", "List", "Fetch"]
            .iter()
            .any(|it| name.contains(it)),
    };
    let both_refuse = difference.field.ends_with("error_code")
        && difference.penstock != "0"
        && difference.kafka != "0";
    let is_a_remark = [
        ".configs",
        ".log_start_offset",
        ".log_append_time_ms",
        ".record_errors",
    ]
    .iter()
    .any(|it| difference.field.contains(it));
    !(only_reads || both_refuse || is_a_remark || request.contains("validate_only: true"))
}
