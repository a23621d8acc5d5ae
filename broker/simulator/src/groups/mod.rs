//! A classic and a KIP-848 group, served by the real coordinator while brokers and members fail.
//!
//! A member *owns* a partition from the answer to a heartbeat that confirms its assignment, until
//! it gives the partition up or dies, or until its session lapses: [`SESSION`] after it *sent* the
//! last such heartbeat. A heartbeat counts only if it reached the leader of the offsets partition,
//! since a deposed coordinator answers them until it hears of the election. A member may act on a
//! partition that it no longer owns, having been paused or misled, and its commits must be fenced.

mod classic;
mod consumer;
mod exchange;
mod group;
mod link;
mod member;
mod offsets;
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use penstock_metadata::{Command, Layout, NewTopic, NodeId};

use self::group::{
    Group, HEARTBEAT, MEMBERS, OFFSETS, PARTITIONS, Protocol, SESSION, TOPIC, TOPIC_ID,
};
use self::member::Member;
use super::cluster::Cluster;
use super::ms;
use super::plan::{Flush, Plan, pick};

/// A random plan whose only topic is the offsets topic, with three replicas that sync everything.
fn plan(rng: &mut Rng) -> Plan {
    let mut plan = Plan::random(rng);
    plan.has_groups = true;
    plan.may_exceed_guarantees = false;
    plan.topics = Plan::plain().topics;
    let offsets = &mut plan.topics[OFFSETS];
    offsets.flush = Flush::Always;
    offsets.segment_bytes = pick(rng, [4096, 1 << 20]);
    let settings = &mut plan.config.groups;
    settings.commit_timeout = ms(pick(rng, [300, 1500]));
    settings.classic_min_session = SESSION;
    settings.classic_initial_delay = ms(pick(rng, [0, 100]));
    settings.consumer_session = SESSION;
    settings.consumer_heartbeat_ms = HEARTBEAT.as_millis() as i32;
    settings.consumer_assignment_interval_ms = pick(rng, [0, 200]);
    plan
}

async fn play(cluster: &Rc<Cluster>) {
    create_topic(cluster);
    let groups = [
        Group::new("classic", Protocol::Classic),
        Group::new("consumer", Protocol::Consumer),
    ];
    let mut clients = Vec::new();
    for (group, first) in groups.iter().zip([100, 200]) {
        clients.push(cluster.task(Member::new(cluster, group, first).monitor()));
        let members = (1..=MEMBERS).map(|number| Member::new(cluster, group, first + number));
        clients.extend(members.map(|member| cluster.task(member.run())));
    }
    cluster.spawn(count_moves(cluster.clone()));
    cluster.sleep(ms(300)).await;
    cluster.inject_faults(ms(4000)).await;
    cluster.heal().await;

    let healed = cluster.now();
    let have_settled = || {
        groups
            .iter()
            .all(|it| it.has_settled(healed, cluster.now()))
    };
    cluster
        .until("each partition has one owner, which commits", have_settled)
        .await;
    groups.iter().for_each(|group| group.is_over.set(true));
    for client in clients {
        client.await;
    }
    // What is fetched last comes from the log, and not from a coordinator's memory.
    cluster.ids().for_each(|node| cluster.kill(node));
    cluster.settle().await;
    for group in &groups {
        Member::new(cluster, group, 300).fetch_final_offsets().await;
        check_outcome(cluster, group);
    }
}

async fn count_moves(cluster: Rc<Cluster>) {
    let mut last = cluster.committed(OFFSETS).leader;
    while !cluster.is_healing.get() {
        let leader = cluster.committed(OFFSETS).leader.or(last);
        cluster.count(
            "coordinators moved under faults",
            usize::from(leader != last),
        );
        last = leader;
        cluster.sleep(ms(50)).await;
    }
}

fn create_topic(cluster: &Rc<Cluster>) {
    let topic = NewTopic {
        id: TOPIC_ID,
        name: TOPIC.into(),
        layout: Layout::Assigned(PARTITIONS.map(|index| (index, vec![NodeId(1)])).into()),
        configs: BTreeMap::new(),
    };
    cluster.commit(&Command::CreateTopics {
        topics: vec![topic],
        max_partitions: usize::MAX,
    });
}

fn check_outcome(cluster: &Cluster, group: &Group) {
    // If an election was allowed to lose records, commits may rightly be missing.
    if cluster.ledger(OFFSETS).has_allowance {
        return;
    }
    let violations = group.history.borrow().check();
    if let Some((partition, first)) = violations.first() {
        let id = group.id;
        let count = violations.len();
        panic!("group {id}, partition {partition}: {first} (the first of {count})");
    }
    cluster.count("groups judged", 1);
}
