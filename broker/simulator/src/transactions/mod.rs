//! Processors that take an input, write it to two topics and commit their position, all in one
//! transaction, while brokers fail and requests come late or twice.
//!
//! One processor takes a new epoch for each transaction, and any of its requests may be late. The
//! other is an older client. Its batches may be late too, but not its commits, since nothing can
//! tell those from the next transaction's.

mod fixture;
mod link;
mod processor;
mod races;
mod reader;
mod requests;
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use self::fixture::{Fixture, OUTPUTS, STREAMS};
use self::processor::Processor;
use super::cluster::Cluster;
use super::ms;
use super::plan::{Flush, Plan, pick};

impl Fixture {
    /// Waits for every transaction to end, restarts every broker, and checks what is left.
    /// Returns the streams' positions.
    async fn check_outcome(self: &Rc<Self>) -> BTreeMap<u32, i64> {
        let cluster = &self.cluster;
        let is_stable = || {
            let mut replicas = cluster.topics().flat_map(|topic| {
                let nodes = cluster.plan.topics[topic].replicas.iter();
                nodes.map(move |node| cluster.replica(topic, *node))
            });
            replicas.all(|replica| {
                let found = replica.and_then(|it| Some((it.open_log()?, it.high_watermark())));
                found.is_some_and(|(log, end)| log.last_stable(end) == log.ends().log_end_offset)
            })
        };
        let what = "the last stable offset reaches the high watermark";
        cluster.until(what, is_stable).await;
        cluster.ids().for_each(|node| cluster.kill(node));
        cluster.settle().await;
        cluster.until(what, is_stable).await;

        let mut positions = BTreeMap::new();
        for stream in STREAMS {
            positions.insert(stream.number, Processor::new(self, stream).position().await);
        }
        let mut log = Vec::new();
        for topic in OUTPUTS {
            log.extend(reader::read_every_replica(cluster, topic).await);
        }
        let violations = self.history.borrow().check(&log, &positions);
        if let Some(first) = violations.first() {
            panic!("{first} (the first of {})", violations.len());
        }
        cluster.count("runs judged", 1);
        positions
    }
}

/// Four topics on three nodes, each node leading at least one.
fn with_transaction_topics(mut plan: Plan) -> Plan {
    plan.has_groups = true;
    plan.has_transactions = true;
    plan.may_exceed_guarantees = false;
    plan.topics = vec![Plan::plain().topics.remove(0); 4];
    for (number, topic) in plan.topics.iter_mut().enumerate() {
        topic.replicas.rotate_left(number % 3);
    }
    plan.config.groups.commit_timeout = ms(500);
    plan.config.transactions.patience = ms(100);
    plan
}

fn plan(rng: &mut Rng) -> Plan {
    let mut plan = with_transaction_topics(Plan::random(rng));
    // Processors write until the cluster is in sync, so catching up must be faster than they are.
    plan.config.replica_catch_up_rate = plan.config.replica_catch_up_rate.map(|rate| rate * 5);
    for topic in &mut plan.topics {
        rng.shuffle(&mut topic.replicas);
        topic.segment_bytes = pick(rng, [1024, 4096, 1 << 20]);
    }
    plan.topics[OUTPUTS[1]].flush = pick(rng, [Flush::Always, Flush::Always, Flush::Never]);
    plan
}

async fn play(cluster: &Rc<Cluster>) {
    let fixture = Fixture::new(cluster);
    let processors = STREAMS.map(|stream| cluster.task(processor::run(fixture.clone(), stream)));
    for topic in OUTPUTS {
        cluster.spawn(reader::follow(fixture.clone(), topic));
    }
    cluster.sleep(ms(300)).await;
    cluster.inject_faults(ms(4000)).await;
    cluster.heal().await;

    fixture.commits.take();
    let all_commit = || fixture.commits.borrow().len() == STREAMS.len();
    cluster.until("every processor commits", all_commit).await;
    fixture.is_over.set(true);
    for processor in processors {
        processor.await;
    }
    // If an election was allowed to lose records, transactions may rightly be incomplete.
    if !cluster
        .topics()
        .any(|topic| cluster.ledger(topic).has_allowance)
    {
        // Let the last delayed duplicates arrive.
        cluster.sleep(ms(3000)).await;
        fixture.check_outcome().await;
    }
}
