//! Runs in which an operator moves replicas and changes settings, under the usual faults.

use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use penstock_metadata::{Alteration, Command, Order, Outcome, Resource};
use penstock_node::partition::Acks;

use crate::cluster::{Cluster, RunReport, Trace};
use crate::ms;
use crate::plan::{Flush, Plan, partition_id, pick};
use crate::producer::{ACKS_ALL, Producer};
use crate::seed_runner::run_seeds;

const DEFAULT_SEEDS: u64 = 100;
const RATES: [&str; 2] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
];
const EVENTS: [&str; 5] = [
    "reassignments finished",
    "reassignments cancelled",
    "preferred elections ordered",
    "flush policies changed",
    "throttles changed",
];

impl Cluster {
    async fn operate(self: Rc<Self>) {
        for topic in self.topics() {
            for side in ["leader", "follower"] {
                let key = format!("{side}.replication.throttled.replicas");
                self.alter(Resource::Topic(partition_id(topic).topic), &key, Some("*"));
            }
        }
        while !self.is_healing.get() {
            let topic = self.rng().usize(self.topics());
            let choice = self.rng().u8(..10);
            let (event, is_done) = match choice {
                0..5 => ("reassignments ordered", self.reassign(topic)),
                5 => (EVENTS[1], self.order(topic, Order::CancelReassignment)),
                6 => (EVENTS[2], self.order(topic, Order::ElectPreferred)),
                7 | 8 => (EVENTS[3], self.change_policy(topic)),
                _ => {
                    let key = pick(&mut self.rng(), RATES);
                    let rate = pick(&mut self.rng(), [None, Some("3000"), Some("50000")]);
                    (EVENTS[4], self.alter(Resource::Cluster, key, rate))
                }
            };
            self.count(event, is_done.into());
            self.sleep(self.some_millis(0..=300)).await;
        }
    }

    /// Orders a random reassignment. It keeps at least `min.insync.replicas` replicas, since the
    /// ledger assumes that the minimum never changes.
    fn reassign(self: &Rc<Self>, topic: usize) -> bool {
        let mut target = Vec::from_iter(self.ids());
        self.rng().shuffle(&mut target);
        let size = pick(&mut self.rng(), [1, 2, 3, 3]);
        target.truncate(size.max(self.plan.topics[topic].min_isr));
        let may_resize = true;
        self.order(
            topic,
            Order::Reassign {
                target,
                may_resize,
                verifies: true,
            },
        )
    }

    /// Switches a topic between syncing everything and nothing. It leaves alone a topic that the
    /// ledger expects to sync.
    fn change_policy(self: &Rc<Self>, topic: usize) -> bool {
        let messages = pick(&mut self.rng(), ["1", "9223372036854775807"]);
        let resource = Resource::Topic(partition_id(topic).topic);
        self.plan.topics[topic].flush == Flush::Never
            && self.alter(resource, "flush.messages", Some(messages))
    }

    pub(super) fn order(self: &Rc<Self>, topic: usize, order: Order) -> bool {
        self.is_accepted(Command::OrderPartitions(vec![(partition_id(topic), order)]))
    }

    fn alter(self: &Rc<Self>, resource: Resource, key: &str, value: Option<&str>) -> bool {
        let old = self.image().configs(resource).expect("it exists").clone();
        let mut new = old.clone();
        new.remove(key);
        new.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        self.is_accepted(Command::AlterConfigs(vec![Alteration {
            resource,
            old,
            new,
        }]))
    }

    fn is_accepted(self: &Rc<Self>, command: Command) -> bool {
        self.commit(&command) == Some(Outcome::Topics(vec![Ok(())]))
    }
}

fn run(seed: u64, trace: Trace) -> RunReport {
    let mut rng = Rng::with_seed(seed);
    let mut plan = Plan::random(&mut rng);
    for topic in &mut plan.topics {
        topic.allows_unclean = false;
        if topic.flush != Flush::Always {
            topic.flush = Flush::Never;
        }
    }
    Cluster::run(plan, rng, trace, async |cluster: &Rc<Cluster>| {
        let mut clients = Vec::new();
        for topic in cluster.topics() {
            cluster.ledger(topic).is_moved = true;
            cluster.spawn(cluster.clone().consume(topic));
            for (id, acks) in [(0, ACKS_ALL), (1, Acks::Leader)] {
                clients.push(cluster.task(Producer::new(cluster, topic, id, acks).run()));
            }
        }
        cluster.spawn(cluster.clone().operate());
        cluster.inject_faults(ms(4000)).await;
        join(cluster.heal(), join_all(clients)).await;
        cluster.check_outcome().await;
        let has_leftovers = |topic| {
            let replicas = cluster.committed(topic).replicas;
            (cluster.ids())
                .any(|node| !replicas.contains(&node) && !cluster.segments(topic, node).is_empty())
        };
        let is_tidy = || !cluster.topics().any(has_leftovers);
        cluster.until("removed replicas are deleted", is_tidy).await;
    })
}

#[test]
fn the_cluster_keeps_its_promises_while_replicas_move_and_settings_change() {
    let totals = run_seeds(DEFAULT_SEEDS, run);
    let runs = totals.runs;
    for what in EVENTS.into_iter().filter(|_| runs >= DEFAULT_SEEDS) {
        assert!(totals.of(what) >= runs / 4, "too few: {what}");
    }
}
