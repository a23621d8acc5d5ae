//! Races that chance seldom brings about, one for each safeguard.

use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::join;
use penstock_metadata::NodeId;
use penstock_node::peer_message::PeerMessage;

use super::fixture::{Fixture, STATES, STREAMS};
use super::processor::Processor;
use super::with_transaction_topics;
use crate::cluster::{Cluster, Trace};
use crate::ms;
use crate::network::QUORUM;
use crate::plan::Plan;

const COORDINATOR: NodeId = NodeId(2);
/// The leader of the output topics and of the offsets topic.
const LEADER: NodeId = NodeId(3);

/// Plays a scenario with the older client, heals the cluster, and checks that `inputs` inputs took
/// effect.
fn play_race(inputs: i64, scenario: impl AsyncFnOnce(&Rc<Cluster>, Processor) + 'static) {
    let mut plan = with_transaction_topics(Plan::plain());
    plan.nodes = 5;
    for topic in &mut plan.topics {
        topic.replicas = vec![LEADER, NodeId(1)];
    }
    plan.topics[STATES].replicas = vec![COORDINATOR, NodeId(4), NodeId(5)];
    let script = async move |cluster: &Rc<Cluster>| {
        // This turns random duplicates off, so nothing is late unless the scenario makes it so.
        cluster.is_healing.set(true);
        let fixture = Fixture::new(cluster);
        let mut processor = Processor::new(&fixture, STREAMS[1]);
        processor.timeout_ms = 5000;
        processor.start(None).await.unwrap();
        scenario(cluster, processor).await;
        cluster.sleep(ms(50)).await;
        cluster.heal().await;
        assert_eq!(fixture.check_outcome().await[&STREAMS[1].number], inputs);
    };
    Cluster::run(plan, Rng::with_seed(1), Trace::Off, script);
}

fn trap_marker(cluster: &Cluster) {
    let trap = |from, message: &PeerMessage| {
        from == COORDINATOR && matches!(message, PeerMessage::Call(_))
    };
    cluster.network.trap.set(Some(trap));
}

async fn release(cluster: &Rc<Cluster>) {
    let message = cluster
        .network
        .trapped
        .take()
        .expect("a message was trapped");
    cluster.send_peer_message(COORDINATOR, LEADER, message);
    cluster.sleep(ms(20)).await;
}

/// Moves the coordinator to another node. The old one hears nothing of it, from the quorum or from
/// the client.
async fn depose(cluster: &Rc<Cluster>, processor: &Processor) {
    for (from, to) in [
        (COORDINATOR, QUORUM),
        (QUORUM, COORDINATOR),
        (processor.link.address, COORDINATOR),
    ] {
        cluster.cut(from, to, ms(60_000), true);
    }
    let has_moved = || (cluster.committed(STATES).leader).is_some_and(|node| node != COORDINATOR);
    cluster.until("another node coordinates", has_moved).await;
}

#[test]
fn a_verification_that_a_marker_overtakes_admits_nothing() {
    play_race(0, async |cluster, mut processor| {
        let transaction = processor.begin_on_one().await.unwrap();
        let trap = |from, message: &PeerMessage| {
            from == COORDINATOR && matches!(message, PeerMessage::CallResponse(..))
        };
        cluster.network.trap.set(Some(trap));
        processor.leave_batch(transaction, ms(0));
        cluster.sleep(ms(20)).await;
        processor.abort().await.unwrap();
        cluster.sleep(ms(20)).await;
        release(cluster).await;
    });
}

#[test]
fn a_slow_refusal_of_a_late_batch_spares_the_next_transaction() {
    play_race(1, async |cluster, mut processor| {
        let aborted = processor.begin_on_one().await.unwrap();
        processor.abort().await.unwrap();
        cluster.sleep(ms(20)).await;
        let trap = |from, message: &PeerMessage| {
            from == COORDINATOR && matches!(message, PeerMessage::CallResponse(..))
        };
        cluster.network.trap.set(Some(trap));
        processor.leave_batch(aborted, ms(0));
        processor.sequences = [0; 2];
        cluster.sleep(ms(20)).await;
        let refuse = async {
            cluster.sleep(ms(40)).await;
            release(cluster).await;
        };
        let (written, ()) = join(processor.write(), refuse).await;
        processor.commit(written.unwrap()).await.unwrap();
    });
}

#[test]
fn a_verification_by_a_deposed_coordinator_admits_nothing() {
    play_race(0, async |cluster, mut processor| {
        let transaction = processor.begin_on_one().await.unwrap();
        cluster.cut(QUORUM, LEADER, ms(60_000), true);
        depose(cluster, &processor).await;
        processor.abort().await.unwrap();
        cluster.sleep(ms(20)).await;
        processor.leave_batch(transaction, ms(0));
    });
}

#[test]
fn a_late_marker_leaves_the_next_transaction_alone() {
    for restarts in [false, true] {
        play_race(1, async move |cluster, mut processor| {
            processor.write().await.unwrap();
            trap_marker(cluster);
            processor.abort().await.unwrap();
            cluster.sleep(ms(300)).await;
            if restarts {
                cluster.kill(LEADER);
                cluster.settle().await;
            }
            let transaction = processor.write().await.unwrap();
            release(cluster).await;
            processor.commit(transaction).await.unwrap();
        });
    }
}

#[test]
fn no_marker_is_sent_before_its_decision_is_committed() {
    play_race(0, async |cluster, mut processor| {
        let transaction = processor.write().await.unwrap();
        for follower in [4, 5] {
            cluster.cut(COORDINATOR, NodeId(follower), ms(60_000), true);
        }
        trap_marker(cluster);
        processor.commit_and_die(transaction);
        cluster.sleep(ms(20)).await;
        cluster.network.trap.set(None);
        cluster.kill(COORDINATOR);
        cluster.sleep(ms(1000)).await;
    });
}

#[test]
fn a_deposed_coordinator_takes_no_commit_for_a_repeat_of_the_last() {
    play_race(1, async |cluster, mut processor| {
        let first = processor.write().await.unwrap();
        processor.commit(first).await.unwrap();
        cluster.sleep(ms(50)).await;
        depose(cluster, &processor).await;
        let second = processor.write().await.unwrap();
        cluster.cut(processor.link.address, COORDINATOR, ms(0), true);
        processor.link.pinned = Some(COORDINATOR);
        processor.commit_and_die(second);
    });
}
