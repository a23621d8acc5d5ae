//! Consumers at `read_committed`, which drop aborted batches as Kafka's clients do.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use penstock_check::Output;
use penstock_engine::disk::sim::SimDisk;
use penstock_engine::format::{Batch, Scratch};
use penstock_engine::{LeaderEpoch, Log, Offset, ReadLimit};

use super::fixture::Fixture;
use crate::cluster::Cluster;
use crate::requests::{self, FETCH_VERSION};

const ANY_EPOCH: LeaderEpoch = LeaderEpoch(-1);
const MAX_BYTES: u32 = 500;
const READ_COMMITTED: i8 = 1;

pub(super) fn encode(output: Output) -> Vec<u8> {
    let fields = [output.transaction as u32, output.partition, output.number];
    fields.map(u32::to_be_bytes).concat()
}

fn decode(value: &[u8]) -> Output {
    let field = |at: usize| u32::from_be_bytes(value.as_chunks().0[at]);
    Output {
        transaction: field(0) as usize,
        partition: field(1),
        number: field(2),
    }
}

/// Reads from whichever node believes that it leads, and now and then starts again.
pub(super) async fn follow(fixture: Rc<Fixture>, topic: usize) {
    let cluster = fixture.cluster.clone();
    let position = Rc::new(std::cell::Cell::new(Offset(0)));
    while !fixture.is_over.get() {
        cluster.sleep(cluster.some_millis(1..=30)).await;
        let replicas = &cluster.plan.topics[topic].replicas;
        let node = replicas[cluster.rng().usize(..replicas.len())];
        if cluster.chance(0.01) {
            position.set(Offset(0));
        }
        let fixture = fixture.clone();
        let position = position.clone();
        cluster.on_node(node, move |cluster, serving| {
            let from = position.get();
            let request =
                requests::fetch(cluster.plan.name(topic), ANY_EPOCH, from, MAX_BYTES as i32)
                    .with_isolation_level(READ_COMMITTED);
            let response = serving.accept(cluster).ask(FETCH_VERSION, &request);
            cluster.spawn(async move {
                let Some(mut response) = response.await else {
                    return;
                };
                let data = response.responses.remove(0).partitions.remove(0);
                let aborted = data.aborted_transactions.unwrap_or_default();
                let (outputs, next) = visible(data.records.unwrap_or_default(), aborted, from);
                fixture.cluster.count("outputs read", outputs.len());
                let mut history = fixture.history.borrow_mut();
                outputs.into_iter().for_each(|output| history.read(output));
                if next > from {
                    position.set(next);
                }
            });
        });
    }
}

/// Reads every committed output of a topic, and checks that its replicas agree.
pub(super) async fn read_every_replica(cluster: &Cluster, topic: usize) -> Vec<Output> {
    let mut agreed = None;
    for node in &cluster.plan.topics[topic].replicas {
        let replica = cluster.replica(topic, *node).expect("the cluster is whole");
        let log = replica.open_log().expect("it is open");
        let end = replica.high_watermark();
        let mut all = Vec::new();
        let mut position = Offset(0);
        while position < end {
            let (outputs, next) = read(&log, position, end).await.expect("it is stable");
            assert!(next > position, "t{topic} is damaged on node {node}");
            all.extend(outputs);
            position = next;
        }
        assert_eq!(
            &all,
            agreed.get_or_insert(all.clone()),
            "t{topic} on node {node}"
        );
    }
    agreed.unwrap_or_default()
}

/// Reads a replica's log directly, since the check covers followers too.
async fn read(
    log: &Log<SimDisk>,
    position: Offset,
    high_watermark: Offset,
) -> Option<(Vec<Output>, Offset)> {
    let end = log.last_stable(high_watermark);
    let limit = ReadLimit::AtLeastOneBatch(MAX_BYTES);
    let (slice, aborted) = log.read_committed(position, end, limit).await.ok()??;
    let aborted = aborted.iter().map(|it| {
        AbortedTransaction::default()
            .with_producer_id(it.producer_id.into())
            .with_first_offset(it.first_offset.0)
    });
    let bytes = slice.file.pages(slice.position, slice.length);
    Some(visible(bytes.into(), aborted.collect(), position))
}

/// The outputs in these batches that weren't aborted, and the offset to go on from.
fn visible(
    mut bytes: Bytes,
    mut aborted: Vec<AbortedTransaction>,
    mut position: Offset,
) -> (Vec<Output>, Offset) {
    let mut outputs = Vec::new();
    let mut aborting = BTreeSet::new();
    while let Ok(Some(batch)) = Batch::split(&mut bytes)
        && batch.base_offset() == position
    {
        position = batch.next_offset();
        let begun = aborted.extract_if(.., |one| one.first_offset < position.0);
        aborting.extend(begun.map(|one| one.producer_id.0));
        let (producer_id, _) = batch.producer().expect("all is transactional");
        match batch.marker() {
            Some(marker) if !marker.commit => drop(aborting.remove(&producer_id)),
            None if !aborting.contains(&producer_id) => batch
                .for_each_record(&mut Scratch::default(), |record| {
                    outputs.push(decode(record.value.unwrap()))
                })
                .unwrap(),
            _ => {}
        }
    }
    (outputs, position)
}
