//! A coordinator with a clock, an image and a log of its own. After every call the fixture checks
//! that the state equals a replay of the log, and that no token is answered twice.

mod ending;
mod ids;
mod stored;

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use penstock_config::Config;
use penstock_engine::LeaderEpoch;
use penstock_metadata::{Command, Image, Layout, NewTopic, NodeId, Registration};
use uuid::Uuid;

use super::coordinator::Output;
use super::entry::{Entry, Name};
use super::*;
use crate::state_machine::{Producer, Record, StateMachine, Stored, Token};

const UNIX_MS: i64 = 1_700_000_000_000;
const ID: &str = "pay";
const TIMEOUT_MS: i32 = 60_000;

struct Fixture {
    settings: TransactionSettings,
    coordinator: Coordinator,
    epoch: i32,
    image: Image,
    now: Duration,
    log: Vec<Record>,
    answers: BTreeMap<Token, Response>,
    decisions: Vec<Decision>,
    tokens: usize,
    /// Whether the latest call asked for a barrier.
    needs_barrier: bool,
}

impl Fixture {
    /// Has topic `t` with 4 partitions.
    fn new(overrides: &[&str]) -> Fixture {
        let lines: Vec<String> = overrides.iter().map(|&line| line.into()).collect();
        let settings = Config::load(None, [], &lines).unwrap().transactions;
        let mut image = Image::default();
        let broker = Registration::after(&image, NodeId(1));
        image.apply(1, &Command::RegisterBroker(broker));
        let topic = NewTopic {
            id: Uuid::from_u128(1),
            name: "t".into(),
            layout: Layout::Spread {
                partitions: 4,
                replication_factor: None,
            },
            configs: BTreeMap::new(),
        };
        let topics = vec![topic];
        let max_partitions = 100;
        image.apply(
            2,
            &Command::CreateTopics {
                topics,
                max_partitions,
            },
        );
        Fixture {
            coordinator: Coordinator::create(settings.clone(), LeaderEpoch(0), 0),
            settings,
            epoch: 0,
            image,
            now: Duration::ZERO,
            log: Vec::new(),
            answers: BTreeMap::new(),
            decisions: Vec::new(),
            tokens: 0,
            needs_barrier: false,
        }
    }

    /// With a producer that has partitions 0 and 1 in a transaction.
    fn ongoing() -> (Fixture, Producer) {
        let mut fixture = Fixture::new(&[]);
        let producer = fixture.act(init(None)).unwrap();
        fixture.act(add(producer, &[0, 1])).unwrap();
        (fixture, producer)
    }

    fn run(&mut self, act: impl FnOnce(&mut Coordinator, &mut Output)) {
        let mut output = Output::new(self.now, UNIX_MS + self.now.as_millis() as i64, &self.image);
        act(&mut self.coordinator, &mut output);
        self.log.append(&mut output.records);
        self.decisions.append(&mut output.effects);
        self.needs_barrier = output.needs_barrier;
        for (token, response) in output.replies {
            assert_eq!(self.answers.insert(token, response), None);
        }
        assert_eq!(entries(&self.coordinator), entries(&self.replayed()));
    }

    fn replayed(&self) -> Coordinator {
        let mut coordinator =
            Coordinator::create(self.settings.clone(), LeaderEpoch(self.epoch), 0);
        for Record { key, value } in &self.log {
            let value = value.as_deref();
            let producer_id = None;
            let stored = Stored::Record {
                key,
                value,
                producer_id,
            };
            coordinator.restore(stored).unwrap();
        }
        coordinator
    }

    fn fail_over(&mut self) {
        self.epoch += 1;
        self.coordinator = self.replayed();
        self.decisions.clear();
        self.run(Coordinator::start);
    }

    /// Lets time pass, from one deadline to the next.
    fn wait(&mut self, ms: u64) {
        let end = self.now + Duration::from_millis(ms);
        while let Some(at) = self.coordinator.deadline().filter(|&at| at <= end) {
            self.now = self.now.max(at);
            self.run(Coordinator::tick);
        }
        self.now = end;
    }

    fn submit(&mut self, request: Request) -> Token {
        self.tokens += 1;
        let token = Token(self.tokens);
        self.run(|coordinator, output| coordinator.handle(token, request, output));
        token
    }

    fn ask(&mut self, request: Request) -> Response {
        let token = self.submit(request);
        self.answers[&token].clone()
    }

    fn send(&mut self, action: Action) -> Token {
        let token = self.submit(Request::Act(ID.into(), action));
        self.wait(0);
        token
    }

    /// `None` while it waits.
    fn outcome(&self, token: Token) -> Option<Result<Producer, Code>> {
        Some(match self.answers.get(&token)? {
            Response::Done {
                producer,
                coordinator_epoch,
            } => {
                assert_eq!(*coordinator_epoch, self.epoch);
                Ok(*producer)
            }
            Response::Failed(code) => Err(Code::try_from_code(*code).unwrap()),
            other => panic!("{other:?}"),
        })
    }

    #[track_caller]
    fn act(&mut self, action: Action) -> Result<Producer, Code> {
        let token = self.send(action);
        self.outcome(token).expect("it waits")
    }

    /// Checks the error, that nothing has changed, and that a deposed coordinator wouldn't say it.
    #[track_caller]
    fn refuses(&mut self, action: Action, code: Code) {
        let records = self.log.len();
        assert_eq!(self.act(action), Err(code));
        assert_eq!((self.log.len(), self.needs_barrier), (records, true));
    }

    /// Writes the markers of the one decision that is out.
    #[track_caller]
    fn mark(&mut self) -> Decision {
        let [decision] = <[_; 1]>::try_from(std::mem::take(&mut self.decisions)).unwrap();
        self.run(|coordinator, output| coordinator.marked(&decision.id, output));
        decision
    }

    fn state(&mut self) -> Option<String> {
        match self.ask(Request::Describe(ID.into())) {
            Response::Described(one) => Some(one.transaction_state.to_string()),
            _ => None,
        }
    }
}

fn entries(coordinator: &Coordinator) -> Vec<(Name, Entry)> {
    let ids = coordinator.ids.iter();
    ids.map(|(id, id_state)| (id.clone(), id_state.entry.clone()))
        .collect()
}

fn at(id: i64, epoch: i16) -> Producer {
    Producer { id, epoch }
}

/// A new id gets producer id 7.
fn init(resuming: Option<Producer>) -> Action {
    Action::Init {
        timeout_ms: TIMEOUT_MS,
        resuming,
        spare_id: 7,
    }
}

fn partitions(indexes: &[i32]) -> Vec<(Name, i32)> {
    indexes.iter().map(|index| ("t".into(), *index)).collect()
}

fn add(producer: Producer, indexes: &[i32]) -> Action {
    let partitions = partitions(indexes);
    Action::Add {
        producer,
        partitions,
    }
}

fn verify(producer: Producer, index: i32) -> Action {
    let partition = ("t".into(), index);
    Action::Verify {
        producer,
        partition,
    }
}

/// As a client of transaction version 2 does, with 8 to spare.
fn end(producer: Producer, commit: bool) -> Action {
    Action::End {
        producer,
        commit,
        bumps: true,
        spare_id: Some(8),
    }
}

fn end_without_bump(producer: Producer, commit: bool) -> Action {
    Action::End {
        producer,
        commit,
        bumps: false,
        spare_id: None,
    }
}
