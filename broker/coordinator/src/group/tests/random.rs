//! Random requests, lost answers, pauses, topic changes and failovers, under both protocols.

use std::collections::BTreeSet;

use penstock_metadata::PartitionId;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::Request::*;
use super::*;
use crate::group::classic::state::State;

const TOPICS: [&str; 3] = ["t", "u", "v"];

/// A client as it sees itself.
#[derive(Default)]
struct Actor {
    id: String,
    epoch: i32,
    owned: Vec<PartitionId>,
    /// What it will own once it has caught up.
    told: Vec<PartitionId>,
    parked: Option<Token>,
}

struct Run {
    fixture: Fixture,
    random: StdRng,
    classics: [Actor; 5],
    consumers: [Actor; 5],
    states: BTreeSet<String>,
}

impl Run {
    /// Sends a request, and checks that a refusal changes nothing.
    fn send(&mut self, version: i16, request: Request) -> Token {
        let before = self.fixture.coordinator.groups.clone();
        let records = self.fixture.log.len();
        let is_heartbeat = matches!(request, Heartbeat(_));
        let token = self.fixture.send(version, request);
        match self.fixture.answers.get(&token).and_then(error) {
            None | Some(Code::MemberIdRequired) => {}
            Some(Code::RebalanceInProgress) if is_heartbeat => {}
            Some(code) => {
                assert!(self.fixture.coordinator.groups == before, "{code:?}");
                assert_eq!(self.fixture.log.len(), records, "{code:?}");
            }
        }
        token
    }

    fn classic(&mut self) {
        let number = self.random.random_range(0..5);
        let actor = &mut self.classics[number];
        match actor
            .parked
            .and_then(|token| self.fixture.answers.remove(&token))
        {
            Some(Response::Join(answer)) if matches!(answer.error_code, 0 | 79) => {
                actor.id = answer.member_id.to_string();
                actor.epoch = answer.generation_id;
            }
            Some(Response::Join(_)) => actor.id.clear(),
            _ => {}
        }
        let id = actor.id.clone();
        let epoch = actor.epoch;
        let instance = ["i", "j"].get(number).copied();
        let (versions, request) = match self.random.random_range(0..12) {
            0..4 => {
                let wishes: [&[&str]; 4] = [&["a"], &["a", "b"], &["b", "a"], &["a"]];
                let request = join(if self.random.random_bool(0.1) {
                    ""
                } else {
                    &id
                })
                .with_group_instance_id(instance.map(text))
                .with_rebalance_timeout_ms(*[-1, 5000, 30_000].choose(&mut self.random).unwrap())
                .with_protocols(protocols(wishes.choose(&mut self.random).unwrap()));
                (0..=9, Join(request))
            }
            4..8 => (0..=5, Sync(sync(&id, epoch, &[&id]))),
            8 | 9 => (0..=4, Heartbeat(heartbeat(&id, epoch))),
            10 => (
                2..=9,
                Commit(commit(&id, epoch, "t", 0, self.fixture.tokens as i64)),
            ),
            _ => (0..=5, Leave(leave(&id, instance))),
        };
        let version = self.random.random_range(versions);
        let joins = matches!(request, Join(_));
        let token = self.send(version, request);
        if joins {
            self.classics[number].parked = Some(token);
        }
    }

    fn subscription(&mut self, id: &str) -> ConsumerGroupHeartbeatRequest {
        let count = self.random.random_range(0..=3);
        let topics: Vec<&str> = TOPICS
            .choose_multiple(&mut self.random, count)
            .copied()
            .collect();
        let pattern = ["", "", "[tu]", ".*"].choose(&mut self.random).unwrap();
        let assignor = ["uniform", "range"].choose(&mut self.random).unwrap();
        subscribe(id, &topics)
            .with_subscribed_topic_regex(Some(text(pattern)))
            .with_server_assignor(Some(text(assignor)))
    }

    fn consumer(&mut self, is_calm: bool, number: usize) {
        let mut actor = std::mem::take(&mut self.consumers[number]);
        let instance = ["i", "j"].get(number).copied().map(text);
        if actor.id.is_empty() {
            actor.id = format!("m{}", self.fixture.tokens);
        }
        if is_calm || self.random.random_bool(0.6) {
            actor
                .owned
                .retain(|partition| actor.told.contains(partition));
        }
        let plain = beat(&actor.id, actor.epoch, &actor.owned);
        let request = match self.random.random_range(0..20) {
            _ if actor.epoch == 0 => self.subscription(&actor.id),
            _ if is_calm => plain,
            0 => plain.with_member_epoch(-1),
            1 if instance.is_some() => plain.with_member_epoch(-2),
            2 | 3 => (self.subscription(&actor.id).with_member_epoch(actor.epoch))
                .with_topic_partitions(plain.topic_partitions),
            _ => plain,
        };
        let leaves = request.member_epoch < 0;
        let token = self.send(1, ConsumerHeartbeat(request.with_instance_id(instance)));
        let answer = unwrap!(ConsumerHeartbeat, self.fixture.answer(token));
        if leaves {
            actor = Actor::default();
        } else if answer.error_code != 0 {
            actor = Actor {
                id: actor.id,
                ..Actor::default()
            };
        } else if is_calm || answer.assignment.is_some() || self.random.random_bool(0.8) {
            actor.epoch = answer.member_epoch;
            actor.told = assigned(&answer).unwrap_or(actor.told);
            actor.owned.extend(&actor.told);
            actor.owned.sort_unstable();
            actor.owned.dedup();
        }
        self.consumers[number] = actor;
    }

    fn disturb(&mut self) {
        let topic = *TOPICS.choose(&mut self.random).unwrap();
        match self.random.random_range(0..14) {
            0 if self.fixture.image.topic(topic).is_some() => self.fixture.delete(topic),
            0 | 1 => self.fixture.create(topic, self.random.random_range(1..8)),
            2 => self.fixture.fail_over(),
            3 => drop(self.send(2, Delete(group()))),
            4 => drop(self.send(0, DeleteOffsets(delete_offset(topic)))),
            5 => drop(self.send(9, Commit(commit("", -1, topic, 0, 1)))),
            6 => drop(self.send(
                2,
                Commit(commit("", -1, topic, 0, 1).with_retention_time_ms(9000)),
            )),
            7 => {
                let version = self.random.random_range(0..=6);
                self.send(version, Describe(group()));
                self.send(version % 2, DescribeConsumer(group()));
            }
            9 => {
                let producer = self.random.random_range(0..2);
                let offset = self.random.random();
                self.send(
                    3,
                    transactions::within(producer, commit("", -1, topic, 0, offset)),
                );
            }
            10 => {
                let producer = self.random.random_range(0..2);
                let commits = self.random.random();
                self.send(0, transactions::mark(producer, commits));
            }
            8 => self.fixture.wait(self.random.random_range(0..50_000)),
            _ => self.fixture.wait(self.random.random_range(0..3000)),
        }
    }

    /// No two clients that are still members believe that they own the same partition.
    fn check_ownership(&self) {
        if let Some(Membership::Consumer(group)) = self.fixture.coordinator.groups.membership("g") {
            let members = self
                .consumers
                .iter()
                .filter(|one| group.members.contains_key(&*one.id));
            let mut owned = BTreeSet::new();
            assert!(
                members
                    .flat_map(|one| &one.owned)
                    .all(|partition| owned.insert(partition))
            );
        }
    }

    fn check_replay(&self) {
        let live = &self.fixture.coordinator.groups.0;
        let replayed = self.fixture.replayed().groups.0;
        assert!(live.keys().eq(replayed.keys()));
        for (live, replayed) in live.values().zip(replayed.values()) {
            let [ours, theirs] = [live, replayed].map(|group| {
                let topics = group.offsets.stable.iter();
                let all = topics.flat_map(|(name, all)| all.iter().map(move |one| (name, one)));
                all.map(|(name, (index, one))| (name, index, one.encode()))
                    .collect::<Vec<_>>()
            });
            assert_eq!(ours, theirs);
            assert_eq!(live.offsets.pending, replayed.offsets.pending);
            match (&live.membership, &replayed.membership) {
                (Membership::Consumer(live), Membership::Consumer(replayed)) => {
                    assert_eq!(live.durable(), replayed.durable());
                }
                (Membership::Classic(live), Membership::Classic(replayed)) => {
                    if matches!(live.state, State::Stable | State::Empty) {
                        assert_eq!(
                            (live.state, live.encode()),
                            (replayed.state, replayed.encode())
                        );
                    }
                }
                other => panic!("{other:?}"),
            }
        }
    }

    /// Well-behaved consumers come to own every subscribed partition between them.
    fn settle(&mut self) {
        self.fixture.wait(400_000);
        assert!(self.fixture.waiting.is_empty());
        for _ in 0..8 {
            (0..5).for_each(|number| self.consumer(true, number));
            self.fixture.wait(1000);
        }
        assert_eq!(self.fixture.state().unwrap(), "Stable");
        let membership = self.fixture.coordinator.groups.membership("g").unwrap();
        let topics = self
            .fixture
            .image
            .topics()
            .filter(|topic| membership.subscribes_to(&topic.name));
        let owned: usize = self.consumers.iter().map(|one| one.owned.len()).sum();
        assert_eq!(
            owned,
            topics.map(|topic| topic.partitions.len()).sum::<usize>()
        );
    }
}

#[test]
fn any_history_replays_keeps_one_owner_and_ends_with_nothing() {
    let mut states = BTreeSet::new();
    for seed in 0..60 {
        println!("seed {seed}");
        let fixture = Fixture::new(&[
            "offsets.retention.minutes=1",
            "offsets.retention.check.interval.ms=20000",
            &format!("group.initial.rebalance.delay.ms={}", seed % 2 * 500),
            &format!("group.consumer.assignment.interval.ms={}", seed % 3 * 500),
        ]);
        let random = StdRng::seed_from_u64(seed);
        let mut run = Run {
            fixture,
            random,
            classics: Default::default(),
            consumers: Default::default(),
            states,
        };
        for step in 0..400 {
            let classic_share = if step / 100 % 2 == 0 { 0.95 } else { 0.05 };
            if step % 100 == 0 {
                run.fixture.wait(50_000);
            } else if run.random.random_bool(0.2) {
                run.disturb();
            } else if run.random.random_bool(classic_share) {
                run.classic();
            } else {
                let number = run.random.random_range(0..5);
                run.consumer(false, number);
            }
            run.check_ownership();
            run.states.extend(run.fixture.state());
            if step % 5 == 0 {
                run.check_replay();
            }
        }
        for producer in 0..2 {
            run.send(0, transactions::mark(producer, false));
        }
        run.settle();
        run.fixture.wait(200_000);
        assert_eq!(run.fixture.coordinator.deadline(), None);
        // Every key that was written outside a transaction has been deleted.
        let last: BTreeMap<_, _> = run
            .fixture
            .log
            .iter()
            .enumerate()
            .filter(|(at, _)| !run.fixture.producers.contains_key(at))
            .map(|(_, one)| (&one.key, &one.value))
            .collect();
        assert!(last.values().all(|value| value.is_none()));
        states = run.states;
    }
    assert_eq!(states.len(), 6, "{states:?}");
}
