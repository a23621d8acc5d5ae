//! A paused follower moves what the alert rules watch, and all of it comes back.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest};

use super::listener::{Listener, ON, Wanted, wait_for_totals};
use super::promtool::Promtool;
use super::rules::assert_names_agree;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::cluster::nodes::{ALL, Cluster, others};
use crate::driver::{PRODUCE, Topic, code, text};

/// Commits offset 1 of the topic's first three partitions, for the group `readers`.
fn commit(cluster: &Cluster, topic: &Topic) {
    let partitions = (0..3).map(|index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(1)
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect());
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text("readers")))
        .with_topics(vec![topic]);
    let find = FindCoordinatorRequest::default().with_key(text("readers"));
    wait_until("a commit", || {
        let found = cluster.driver(1).call(3, &find);
        found.error_code == 0 && {
            let answer = cluster.driver(found.node_id.0).call(8, &request);
            (answer.topics[0].partitions.iter()).all(|it| it.error_code == 0)
        }
    });
}

#[test]
fn pausing_a_follower_fires_the_alerts_and_resuming_it_clears_them() {
    let mut cluster = Cluster::start(&[
        ON,
        "broker.session.timeout.ms=6000",
        "offsets.topic.num.partitions=1",
    ]);
    let steady = cluster.quorum_leader();
    let [leader, paused] = others(steady);
    let nodes = [leader, steady, paused].map(|id| Listener::ready(&cluster[id]));
    let (all, running) = (nodes.each_ref(), [&nodes[0], &nodes[1]]);

    // Wherever the coordinator is, it has no replica of two of these.
    let scattered = cluster.create(&[&[leader], &[steady], &[paused]], &[]);
    for (partition, values) in [&["a"; 2][..], &["b"; 11], &["c"; 101]].iter().enumerate() {
        let (partition, batch) = (partition as i32, Batch::of(values));
        let mut driver = cluster.leader(&scattered, partition);
        assert_eq!(driver.produce(&scattered, partition, &batch), Ok(0));
    }
    commit(&cluster, &scattered);
    let wide = cluster.create(&[&[leader, steady, paused]], &[]);
    let narrow = cluster.create(&[&[leader, paused]], &[("min.insync.replicas", "2")]);
    let lag = |unit| format!(r#"replica_lag_{unit}{{follower="{paused}"}}"#);
    let (lag_records, lag_seconds) = (lag("records"), lag("seconds"));
    let fenced = r#"brokers{state="fenced"}"#;
    let well: &[Wanted] = &[
        ("ready", |n| n == 3.0),
        ("quorum_has_leader", |n| n == 3.0),
        ("quorum_is_leader", |n| n == 1.0),
        ("quorum_silent_voters", |n| n == 0.0),
        (fenced, |n| n == 0.0),
        ("led_partitions", |n| n == 6.0),
        ("offline_partitions", |n| n == 0.0),
        ("under_replicated_partitions", |n| n == 0.0),
        ("under_min_isr_partitions", |n| n == 0.0),
        ("replica_lag_records", |n| n == 0.0),
        ("replica_lag_seconds", |n| n == 0.0),
        ("consumer_lag_records", |n| n == 111.0),
        ("consumer_lag_unknown_offsets", |n| n == 0.0),
    ];
    wait_for_totals(&all, well);

    cluster.pause(paused);
    let request = wide.produce(&[(0, Batch::of(&["v"; 7]).encode())]);
    let answer = (cluster.leader(&wide, 0)).produce_one(PRODUCE, &request.with_acks(1));
    assert_eq!(answer.error_code, 0);
    // Each running node counts the whole cluster's fenced brokers and offline partitions.
    let mut ill = wait_for_totals(
        &running,
        &[
            ("ready", |n| n == 2.0),
            ("quorum_silent_voters", |n| n == 1.0),
            (fenced, |n| n == 2.0),
            ("offline_partitions", |n| n == 2.0),
            ("under_replicated_partitions", |n| n == 3.0),
            ("under_min_isr_partitions", |n| n == 1.0),
            ("isr_shrinks_total", |n| n >= 3.0),
            (&lag_records, |n| n >= 7.0),
            (&lag_seconds, |n| n > 5.0),
            ("consumer_lag_records", |n| n == 11.0),
            ("consumer_lag_unknown_offsets", |n| n == 1.0),
        ],
    );
    let refused = (cluster.leader(&narrow, 0)).produce(&narrow, 0, &Batch::of(&["v"]));
    assert_eq!(refused, Err(code::NOT_ENOUGH_REPLICAS));
    let refusal = nodes[0].scrape();
    let errors = refusal.get(r#"produce_errors_total{error="NotEnoughReplicas"}"#);
    assert_eq!(errors, 1.0);

    cluster.resume(paused);
    let rejoined: Wanted = ("isr_expands_total", |n| n >= 3.0);
    let healed = wait_for_totals(&all, &[well, &[rejoined]].concat());
    cluster.kill(&ALL);

    if let Some(promtool) = Promtool::or_skip() {
        healed.iter().for_each(|scrape| promtool.check(scrape));
        promtool.assert_firing(&healed, &[]);
        promtool.assert_firing(
            &ill,
            &[
                "PenstockBrokerFenced",
                "PenstockFollowerLagging",
                "PenstockPartitionsOffline",
                "PenstockUnderMinIsr",
                "PenstockUnderReplicated",
                "PenstockVoterSilent",
            ],
        );
    }
    ill.push(refusal);
    assert_names_agree(&ill);
}
