//! Requests that arrive while a replica's log is opening.

use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{TopicName, WriteTxnMarkersRequest};

use super::{ONE, play};
use crate::ms;

#[test]
fn an_operators_abort_waits_for_the_log() {
    play(
        |plan| {
            plan.topics[0].replicas = vec![ONE];
            plan.topics[0].min_isr = 1;
        },
        async |cluster, _| {
            cluster.kill(ONE);
            (cluster.node(ONE).drive).configure(|disk| disk.delay = ms(50)..=ms(50));
            cluster.start(ONE);
            cluster
                .until("the node serves", || cluster.serving(ONE).is_some())
                .await;
            assert!(cluster.ends(ONE).is_none());

            let topic = WritableTxnMarkerTopic::default()
                .with_name(TopicName("t0".into()))
                .with_partition_indexes(vec![0]);
            let marker = WritableTxnMarker::default().with_topics(vec![topic]);
            let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
            let session = cluster.serving(ONE).unwrap().accept(cluster);
            let response = session.ask(1, &request).await.unwrap();
            assert_eq!(response.markers[0].topics[0].partitions[0].error_code, 0);
        },
    );
}
