//! Runs in which an operator moves replicas and changes settings, while the usual faults strike.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use penstock_metadata::{Alteration, Command, Order, Outcome, Resource};
use penstock_node::partition::Acks;

use crate::cluster::{Cluster, Record, Trace};
use crate::ms;
use crate::plan::{Flush, Plan, partition_id, pick};
use crate::producer::{ACKS_ALL, Producer};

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

    /// Never to fewer replicas than the minimum, which the ledger takes to be fixed.
    fn reassign(self: &Rc<Self>, topic: usize) -> bool {
        let mut target = Vec::from_iter(self.ids());
        self.rng().shuffle(&mut target);
        let size = pick(&mut self.rng(), [1, 2, 3, 3]);
        target.truncate(size.max(self.plan.topics[topic].min_isr));
        let may_resize = true;
        self.order(topic, Order::Reassign { target, may_resize })
    }

    /// Between syncing everything and nothing, for a topic that the ledger knows may be lazy.
    fn change_policy(self: &Rc<Self>, topic: usize) -> bool {
        let messages = pick(&mut self.rng(), ["1", "9223372036854775807"]);
        let resource = Resource::Topic(partition_id(topic).topic);
        self.plan.topics[topic].flush == Flush::Never
            && self.alter(resource, "flush.messages", Some(messages))
    }

    pub(super) fn order(self: &Rc<Self>, topic: usize, order: Order) -> bool {
        self.is_obeyed(Command::OrderPartitions(vec![(partition_id(topic), order)]))
    }

    fn alter(self: &Rc<Self>, resource: Resource, key: &str, value: Option<&str>) -> bool {
        let old = self.image().configs(resource).expect("it exists").clone();
        let mut new = old.clone();
        new.remove(key);
        new.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        self.is_obeyed(Command::AlterConfigs(vec![Alteration {
            resource,
            old,
            new,
        }]))
    }

    fn is_obeyed(self: &Rc<Self>, command: Command) -> bool {
        self.commit(&command) == Some(Outcome::Topics(vec![Ok(())]))
    }
}

fn run(seed: u64, trace: Trace) -> Record {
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
        cluster.inflict_faults(ms(4000)).await;
        join(cluster.heal(), join_all(clients)).await;
        cluster.judge().await;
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
    let seeds = crate::seeds(DEFAULT_SEEDS);
    let trace = Trace::from_environment();

    let (mut totals, mut failed) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        match catch_unwind(|| run(seed, trace)) {
            Ok(record) => (record.tally.into_iter())
                .for_each(|(what, count)| *totals.entry(what).or_default() += count),
            Err(_) => {
                eprintln!("failed with PENSTOCK_TEST_SEED={seed}");
                failed.push(seed);
            }
        }
    }
    assert!(
        failed.is_empty(),
        "replay these with PENSTOCK_TEST_SEED: {failed:?}"
    );
    let runs = seeds.end - seeds.start;
    for what in EVENTS.into_iter().filter(|_| runs >= DEFAULT_SEEDS) {
        assert!(totals.get(what) >= Some(&(runs / 4)), "too few: {what}");
    }
}
