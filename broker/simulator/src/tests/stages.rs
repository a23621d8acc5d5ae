//! A batch's wait is attributed to the stage that delays it: the write, the sync or replication.

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use penstock_check::RecordId;
use penstock_engine::disk::Clock;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_node::partition::{AcknowledgedBatch, Acks};

use super::{LONG, ONE, THREE};
use crate::cluster::{Cluster, Trace};
use crate::plan::{Flush, Plan};
use crate::{ms, records};

const STALL: Duration = ms(100);
pub(super) const ALL: Acks = Acks::All { timeout: LONG };

/// Plays a scenario without the final check, since its batches bypass the ledger.
pub(super) fn play(
    change: impl FnOnce(&mut Plan),
    scenario: impl AsyncFnOnce(&Rc<Cluster>) + 'static,
) {
    let mut plan = Plan::plain();
    change(&mut plan);
    let rng = fastrand::Rng::with_seed(1);
    Cluster::run(plan, rng, Trace::Off, async |cluster: &Rc<Cluster>| {
        cluster.sleep(ms(1000)).await;
        for node in cluster.ids() {
            (cluster.node(node).drive).configure(|disk| disk.short_chance = 0.0);
        }
        assert_eq!(stalls(append(cluster, 0, ALL)).await, [0; 3]);
        scenario(cluster).await;
    });
}

pub(super) fn batch(cluster: &Cluster, sequence: u16) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(0, 0, sequence.into());
    let record = RecordId {
        producer: 0,
        number: sequence.into(),
    };
    records::push(&mut builder, record, cluster.clock.unix_ms(), 0);
    Batch::split(&mut builder.finish()).unwrap().unwrap()
}

fn append(cluster: &Cluster, sequence: u16, acks: Acks) -> oneshot::Receiver<AcknowledgedBatch> {
    let batch = batch(cluster, sequence);
    let (reply, answer) = oneshot::channel();
    let acknowledge = Box::new(|stored: Result<_, _>| drop(reply.send(stored.unwrap())));
    (cluster.replica(0, ONE).unwrap()).append(batch, acks, acknowledge);
    answer
}

/// The waits for the write, the sync and the followers, each to the nearest number of stalls.
async fn stalls(answer: oneshot::Receiver<AcknowledgedBatch>) -> [u32; 3] {
    let waits = answer.await.unwrap().waits;
    [waits.write, waits.sync, waits.replication].map(|it| it.div_duration_f64(STALL).round() as u32)
}

#[test]
fn a_stalled_write_counts_as_write() {
    let unsynced = |plan: &mut Plan| plan.topics[0].flush = Flush::Never;
    play(unsynced, async |cluster| {
        (cluster.node(ONE).drive).configure(|disk| disk.delay = STALL..=STALL);
        assert_eq!(stalls(append(cluster, 1, ALL)).await, [1, 0, 0]);
    });
}

#[test]
fn a_stalled_sync_counts_as_sync_at_each_ack_level_and_for_a_retry() {
    for acks in [Acks::Leader, ALL] {
        let no_journal = |plan: &mut Plan| plan.config.journal_bytes = 0;
        play(no_journal, async move |cluster| {
            (cluster.node(ONE).drive).configure(|disk| disk.sync_delay = STALL * 3..=STALL * 3);
            let first = append(cluster, 1, acks);
            cluster.sleep(STALL).await;
            let retry = append(cluster, 1, acks);
            assert_eq!(stalls(first).await, [0, 3, 0]);
            assert_eq!(stalls(retry).await, [0, 2, 0]);
        });
    }
}

#[test]
fn a_stalled_follower_counts_as_replication_only_beyond_the_leaders_own_sync() {
    let no_journal = |plan: &mut Plan| plan.config.journal_bytes = 0;
    play(no_journal, async |cluster| {
        (cluster.node(ONE).drive).configure(|disk| disk.sync_delay = STALL..=STALL);
        (cluster.node(THREE).drive).configure(|disk| disk.sync_delay = STALL * 3..=STALL * 3);
        let began = cluster.now();
        let waits = append(cluster, 1, ALL).await.unwrap().waits;
        assert_eq!(
            waits.write + waits.sync + waits.replication,
            cluster.now() - began
        );
        assert_eq!(stalls(append(cluster, 2, ALL)).await, [0, 1, 2]);
        assert_eq!(stalls(append(cluster, 3, Acks::Leader)).await, [0, 1, 0]);
    });
}
