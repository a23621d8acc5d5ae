//! A coordinator with a clock, an image and a log of its own. The fixture checks that each token is
//! answered once, and that each answer can be encoded at its request's version.

mod assign;
mod classic;
mod consumer;
mod offsets;
mod random;
mod requests;
mod stored;
mod transactions;

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use penstock_config::Config;
use penstock_metadata::{Command, Image, Layout, NewTopic, NodeId, Registration};
use uuid::Uuid;

use self::requests::*;
use super::groups::Membership;
use super::message::text;
use super::step::Output;
use super::*;
use crate::state_machine::{Record, RecordError, StateMachine, Stored, Token, partition_for};

const UNIX_MS: i64 = 1_700_000_000_000;

/// Takes a response out of its variant.
macro_rules! unwrap {
    ($variant:ident, $response:expr) => {
        match $response {
            Response::$variant(response) => response,
            other => panic!("{other:?}"),
        }
    };
}
use unwrap;

struct Fixture {
    settings: GroupSettings,
    coordinator: Coordinator,
    image: Image,
    now: Duration,
    log: Vec<Record>,
    /// By place in `log`: the producers of the records that are in transactions.
    producers: BTreeMap<usize, i64>,
    /// Each with the length that `log` had, its producer and whether it commits.
    markers: Vec<(usize, i64, bool)>,
    /// The version of each request that has no answer yet.
    waiting: BTreeMap<Token, i16>,
    answers: BTreeMap<Token, Response>,
    tokens: usize,
}

impl Fixture {
    /// Has topic `t` with 4 partitions, and no delays unless `overrides` set them.
    fn new(overrides: &[&str]) -> Fixture {
        let prompt = [
            "group.initial.rebalance.delay.ms=0",
            "group.consumer.assignment.interval.ms=0",
        ];
        let lines: Vec<String> = prompt.iter().chain(overrides).map(|&l| l.into()).collect();
        let settings = Config::load(None, [], &lines).unwrap().groups;
        let mut fixture = Fixture {
            coordinator: Coordinator::new(settings.clone(), 0),
            settings,
            image: Image::default(),
            now: Duration::ZERO,
            log: Vec::new(),
            producers: BTreeMap::new(),
            markers: Vec::new(),
            waiting: BTreeMap::new(),
            answers: BTreeMap::new(),
            tokens: 0,
        };
        fixture.apply(Command::RegisterBroker(Registration::after(
            &fixture.image,
            NodeId(1),
        )));
        fixture.create("t", 4);
        fixture
    }

    fn apply(&mut self, command: Command) {
        self.image.apply(self.image.version + 1, &command);
        self.run(Coordinator::topics_changed);
    }

    fn create(&mut self, name: &str, partitions: i32) {
        let topic = NewTopic {
            id: Uuid::from_u128(u128::from(self.image.version) + 100),
            name: name.into(),
            layout: Layout::Spread {
                partitions,
                replication_factor: None,
            },
            configs: BTreeMap::new(),
        };
        self.apply(Command::CreateTopics {
            topics: vec![topic],
            max_partitions: 100_000,
        });
    }

    fn delete(&mut self, name: &str) {
        self.apply(Command::DeleteTopics(vec![
            self.image.topic(name).unwrap().id,
        ]));
    }

    fn run(&mut self, act: impl FnOnce(&mut Coordinator, &mut Output)) {
        let mut output = Output::new(self.now, UNIX_MS + self.now.as_millis() as i64, &self.image);
        act(&mut self.coordinator, &mut output);
        let producer_id = output.producer.map(|producer| producer.id);
        for record in output.records {
            self.producers
                .extend(producer_id.map(|id| (self.log.len(), id)));
            self.log.push(record);
        }
        if let Some((producer, marker)) = output.marker {
            self.markers
                .push((self.log.len(), producer.id, marker.commit));
        }
        for (token, response) in output.replies {
            let version = self.waiting.remove(&token).expect("one answer per token");
            encode(&response, version);
            self.answers.insert(token, response);
        }
        let has_groups = !self.coordinator.groups.0.is_empty();
        assert_eq!(self.coordinator.deadline().is_some(), has_groups);
    }

    fn send(&mut self, version: i16, request: Request) -> Token {
        self.tokens += 1;
        let token = Token(self.tokens);
        self.waiting.insert(token, version);
        let client = Client {
            id: "cid".into(),
            host: "/127.0.0.1".into(),
        };
        let asked = ClientRequest {
            client,
            version,
            request,
        };
        self.run(|coordinator, output| coordinator.handle(token, asked, output));
        token
    }

    #[track_caller]
    fn answer(&mut self, token: Token) -> Response {
        self.answers.remove(&token).expect("it is still parked")
    }

    #[track_caller]
    fn ask(&mut self, version: i16, request: Request) -> Response {
        let token = self.send(version, request);
        self.answer(token)
    }

    #[track_caller]
    fn accepts(&mut self, version: i16, request: Request) {
        assert_eq!(error(&self.ask(version, request)), None);
    }

    /// Checks the error, and that nothing has changed.
    #[track_caller]
    fn refuses(&mut self, version: i16, request: Request, code: Code) {
        let before = self.coordinator.groups.clone();
        let records = self.log.len();
        assert_eq!(error(&self.ask(version, request)), Some(code));
        assert_eq!(
            (&self.coordinator.groups, self.log.len()),
            (&before, records)
        );
    }

    /// Lets time pass, from one deadline to the next.
    fn wait(&mut self, ms: u64) {
        let end = self.now + Duration::from_millis(ms);
        while let Some(at) = self.coordinator.deadline().filter(|&at| at <= end) {
            assert!(at > self.now, "a deadline is in the past");
            self.now = at;
            self.run(Coordinator::tick);
        }
        self.now = end;
    }

    fn replayed(&self) -> Coordinator {
        let mut coordinator = Coordinator::new(self.settings.clone(), self.tokens as u64);
        for at in 0..=self.log.len() {
            for &(_, producer_id, commit) in self.markers.iter().filter(|marker| marker.0 == at) {
                coordinator
                    .restore(Stored::Marker {
                        producer_id,
                        commit,
                    })
                    .unwrap();
            }
            if let Some(Record { key, value }) = self.log.get(at) {
                let value = value.as_deref();
                let producer_id = self.producers.get(&at).copied();
                coordinator
                    .restore(Stored::Record {
                        key,
                        value,
                        producer_id,
                    })
                    .unwrap();
            }
        }
        coordinator
    }

    fn fail_over(&mut self) {
        self.coordinator = self.replayed();
        self.waiting.clear();
        self.run(Coordinator::start);
    }

    /// The state of group `g`, as a listing gives it.
    fn state(&mut self) -> Option<String> {
        let listed = unwrap!(List, self.ask(5, Request::List(Default::default())));
        let group = listed.groups.iter().find(|one| one.group_id == group())?;
        Some(group.group_state.to_string())
    }

    /// The offset of group `g` in a topic's first partition.
    fn offset(&mut self, topic: &str) -> i64 {
        let fetched = unwrap!(
            FetchOffsets,
            self.ask(9, Request::FetchOffsets(fetch(topic, &[0])))
        );
        fetched.topics[0].partitions[0].committed_offset
    }
}

fn encode(response: &Response, version: i16) {
    let out = &mut bytes::BytesMut::new();
    let encoded = match response {
        Response::Join(response) => response.encode(out, version),
        Response::Sync(response) => response.encode(out, version),
        Response::Heartbeat(response) => response.encode(out, version),
        Response::Leave(response) => response.encode(out, version),
        Response::ConsumerHeartbeat(response) => response.encode(out, version),
        Response::Commit(response) => response.encode(out, version),
        Response::DeleteOffsets(response) => response.encode(out, version),
        Response::FetchOffsets(response) => response.encode(out, version.max(8)),
        Response::Describe(response) => response.encode(out, version),
        Response::DescribeConsumer(response) => response.encode(out, version),
        Response::Delete(response) => response.encode(out, version),
        Response::Marked(_) => Ok(()),
        Response::List(response) => response.encode(out, version),
    };
    encoded.unwrap_or_else(|error| panic!("{error} at version {version}: {response:?}"));
}

/// The error of the whole response, or else of its first part.
fn error(response: &Response) -> Option<Code> {
    Code::try_from_code(match response {
        Response::Join(response) => response.error_code,
        Response::Sync(response) => response.error_code,
        Response::Heartbeat(response) => response.error_code,
        Response::Leave(response) => {
            (response.members.first()).map_or(response.error_code, |one| one.error_code)
        }
        Response::ConsumerHeartbeat(response) => response.error_code,
        Response::Commit(response) => response.topics[0].partitions[0].error_code,
        Response::DeleteOffsets(response) => (response.topics.first())
            .map_or(response.error_code, |one| one.partitions[0].error_code),
        Response::FetchOffsets(response) => response.error_code,
        Response::Describe(response) => response.error_code,
        Response::DescribeConsumer(response) => response.error_code,
        Response::Delete(response) => response.error_code,
        Response::Marked(code) => *code,
        Response::List(response) => response.error_code,
    })
}

#[test]
fn groups_are_placed_by_javas_hash() {
    assert_eq!(partition_for("hello", 50), 99_162_322 % 50);
    assert_eq!(partition_for("", 50), 0);
    // A negative hash, the least one, and a character outside the basic plane.
    assert_eq!(partition_for("Hello World", 50), 862_545_276 % 50);
    assert_eq!(partition_for("polygenelubricants", 50), 0);
    assert_eq!(partition_for("😀", 50), 1_772_899 % 50);
}

#[test]
fn settings_that_cant_be_honoured_are_refused() {
    for (line, expected) in [
        (
            "group.consumer.migration.policy=upgrade",
            "only while it is empty",
        ),
        (
            "group.consumer.assignors=uniform,com.example.Mine",
            "not 'com.example.Mine'",
        ),
        (
            "group.consumer.session.timeout.ms=1000",
            "group.consumer.min.session.timeout.ms",
        ),
        (
            "group.max.session.timeout.ms=5",
            "group.min.session.timeout.ms, which is 6000",
        ),
    ] {
        let error = Config::load(None, [], &[line.into()]).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
