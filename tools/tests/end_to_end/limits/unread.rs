//! Clients that don't read their replies hold up nobody else.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FetchRequest, MetadataRequest, TopicName};

use super::{CLOSING, Fixture};
use crate::batch::Batch;
use crate::driver::{FETCH, batches, text};
use crate::socket::frame;

const METADATA: i16 = 4;
/// A name's size in a Metadata request, and about that in the reply.
const NAME_BYTES: usize = 250;
/// Otherwise the kernel may take megabytes of a reply that nobody reads.
const SMALL_SOCKETS: &str = "socket.send.buffer.bytes=65536";

fn metadata_frame(names: usize) -> Vec<u8> {
    let topics = (0..names).map(|number| {
        let name = TopicName(text(&format!("{number:0width$}", width = NAME_BYTES - 2)));
        MetadataRequestTopic::default().with_name(Some(name))
    });
    let request = MetadataRequest::default().with_topics(Some(topics.collect()));
    frame(METADATA, &request.with_allow_auto_topic_creation(false))
}

#[test]
fn a_consumer_that_stops_reading_holds_up_nobody_else() {
    const FETCHES: usize = 32;
    for backend in ["io.backend=io_uring", "io.backend=epoll"] {
        let mut fixture = Fixture::new(&[backend, "num.shards=1"]);
        let large = Batch::sized(1_000_000);
        fixture
            .bystander
            .produce(&fixture.topic, 0, &large)
            .unwrap();
        // Far more in replies than the sockets' buffers hold.
        let fetches = frame(FETCH, &fixture.topic.fetch(&[(0, 0)])).repeat(FETCHES);
        let [mut resuming, _stuck] = [(); 2].map(|()| {
            let mut socket = fixture.socket();
            socket.send(&fetches).wait_for_bytes();
            socket
        });

        for offset in 1..=20 {
            assert_eq!(
                fixture
                    .bystander
                    .produce(&fixture.topic, 0, &Batch::of(&["v"])),
                Ok(offset)
            );
            assert_eq!(
                fixture.bystander.read_all(&fixture.topic, 0).len() as i64,
                offset + 1
            );
        }
        let stored = large.stored_at(0);
        for _ in 0..FETCHES {
            let response = resuming.receive::<FetchRequest>(FETCH);
            assert!(batches(&response.responses[0].partitions[0])[0] == stored);
        }
        fixture.broker.terminate();
    }
}

/// The Metadata request is over the budget, so it must not be held while the Fetch's reply waits.
#[test]
fn a_large_request_behind_an_unread_reply_does_not_hold_the_budget() {
    let budget = "queued.max.request.bytes=1000000";
    let mut fixture = Fixture::new(&[budget, SMALL_SOCKETS, "num.shards=1"]);
    let topic = fixture.topic.clone();
    assert_eq!(
        fixture
            .bystander
            .produce(&topic, 0, &Batch::sized(1_000_000)),
        Ok(0)
    );
    let names = 1_200_000 / NAME_BYTES;
    let mut stuck = fixture.socket();
    stuck.send(&frame(FETCH, &topic.fetch(&[(0, 0)])));
    let mut sender = stuck.duplicate();
    // The broker needn't read this yet, so sending it may block.
    let sending = std::thread::spawn(move || {
        sender.send(&metadata_frame(names));
    });
    stuck.wait_until_full();

    for offset in 1..=20 {
        assert_eq!(
            fixture.bystander.produce(&topic, 0, &Batch::sized(100_000)),
            Ok(offset)
        );
    }
    stuck.receive::<FetchRequest>(FETCH);
    assert_eq!(
        stuck.receive::<MetadataRequest>(METADATA).topics.len(),
        names
    );
    sending.join().unwrap();
}

#[test]
fn of_unread_replies_over_the_budget_the_longest_stalled_is_dropped() {
    let budget = "queued.max.request.bytes=4000000";
    let mut fixture = Fixture::new(&[budget, SMALL_SOCKETS, "num.shards=1"]);
    // Two such replies fit the budget, and three don't.
    let names = 1_600_000 / NAME_BYTES;
    let request = metadata_frame(names);
    let [mut longest, mut later] = [(); 2].map(|()| {
        let mut socket = fixture.socket();
        socket.send(&request).wait_until_full();
        socket
    });
    assert_eq!(fixture.broker.count_in_log(&[CLOSING]), 0);

    let mut prompt = fixture.socket();
    // The reply is far larger than the socket takes at once, so it stalls too, if briefly.
    prompt.send(&request).wait_for_bytes();
    fixture
        .broker
        .wait_for_log(&[CLOSING, "queued.max.request.bytes"]);
    for socket in [&mut prompt, &mut later] {
        assert_eq!(
            socket.receive::<MetadataRequest>(METADATA).topics.len(),
            names
        );
    }
    longest.assert_closed();
    fixture.assert_unharmed();
}
