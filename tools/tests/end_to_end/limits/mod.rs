//! Each limit costs the client that breaks it one connection or one batch, and nobody else anything.

mod unread;

use std::{fs, thread};

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, InitProducerIdRequest, ProduceRequest};
use penstock_protocol::guard;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::batch::{Batch, Codec};
use crate::broker::{Broker, eventually, wait_until};
use crate::driver::{Driver, FETCH, LATEST, PRODUCE, Topic, code};
use crate::socket::{Socket, frame, raw_frame, resized};

const CLOSING: &str = "closing connection";
const SEED: u64 = 0x5eed;

/// A broker with an empty topic, and a well-behaved connection that is open throughout.
struct Fixture {
    broker: Broker,
    bystander: Driver,
    topic: Topic,
}

impl Fixture {
    fn new(settings: &[&str]) -> Fixture {
        let broker = Broker::start(settings);
        let mut bystander = Driver::connect(&broker.address());
        let topic = bystander.create(1, &[]);
        Fixture {
            broker,
            bystander,
            topic,
        }
    }

    fn socket(&self) -> Socket {
        Socket::connect(&self.broker.address())
    }

    fn produce_frame(&self, value_bytes: usize) -> Vec<u8> {
        frame(
            PRODUCE,
            &self
                .topic
                .produce(&[(0, Batch::sized(value_bytes).encode())]),
        )
    }

    /// The bystander is still served, and its record is the topic's first.
    #[track_caller]
    fn assert_unharmed(&mut self) {
        assert_eq!(
            self.bystander
                .produce(&self.topic, 0, &Batch::of(&["unharmed"])),
            Ok(0)
        );
    }
}

fn is_served(socket: &mut Socket) -> bool {
    socket
        .send(&frame(0, &ApiVersionsRequest::default()))
        .next_frame()
        .is_some()
}

#[test]
fn an_oversized_request_is_refused_from_its_prefix() {
    let mut fixture = Fixture::new(&["socket.request.max.bytes=10000"]);
    let padded = |size: usize| {
        let mut request = frame(0, &ApiVersionsRequest::default());
        request.resize(4 + size, 0);
        resized(request)
    };
    assert!(
        fixture
            .socket()
            .send(&padded(10_000))
            .next_frame()
            .is_some()
    );
    for request in [
        padded(10_001),
        fixture.produce_frame(20_000),
        i32::MAX.to_be_bytes().to_vec(),
    ] {
        fixture.socket().send(&request).assert_closed();
    }
    wait_until("three log lines", || {
        fixture
            .broker
            .count_in_log(&[CLOSING, "socket.request.max.bytes"])
            == 3
    });
    fixture.assert_unharmed();
}

#[test]
fn what_is_no_kafka_frame_closes_the_connection() {
    let mut fixture = Fixture::new(&[]);
    let tls_hello = [0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3];
    let cases: [&[u8]; 5] = [
        &[0xff; 4],
        &[0; 4],
        &[0, 0, 0, 3, 0, 0, 0],
        b"GET / HTTP/1.1\r\n\r\n",
        &tls_hello,
    ];
    for bytes in cases {
        fixture.socket().send(bytes).assert_closed();
    }
    wait_until("a log line each", || {
        fixture.broker.count_in_log(&[CLOSING]) == cases.len()
    });
    fixture.assert_unharmed();
}

#[test]
fn too_many_elements_close_the_connection() {
    let mut fixture = Fixture::new(&["request.max.elements=100"]);
    // The topic is an element too.
    let request = |partitions: std::ops::Range<i32>| {
        let partitions: Vec<_> = partitions
            .map(|index| (index, Batch::of(&["v"]).encode()))
            .collect();
        frame(PRODUCE, &fixture.topic.produce(&partitions))
    };
    assert!(
        fixture
            .socket()
            .send(&request(1..100))
            .next_frame()
            .is_some()
    );
    fixture.socket().send(&request(0..100)).assert_closed();
    fixture
        .broker
        .wait_for_log(&[CLOSING, "request.max.elements"]);
    fixture.assert_unharmed();
}

#[test]
fn huge_array_counts_allocate_nothing() {
    let mut fixture = Fixture::new(&[]);
    let huge = i32::MAX.to_be_bytes();
    let huge_varint = [0xff, 0xff, 0xff, 0xff, 0x07];
    let cases = [
        raw_frame(ApiKey::Metadata as i16, 1, &huge),
        raw_frame(
            ApiKey::Metadata as i16,
            12,
            &[&[0][..], &huge_varint].concat(),
        ),
        raw_frame(ApiKey::Metadata as i16, 12, &huge_varint),
        raw_frame(
            ApiKey::Produce as i16,
            3,
            &[&[0xff, 0xff, 0, 1, 0, 0, 0, 0][..], &huge].concat(),
        ),
        raw_frame(ApiKey::CreateTopics as i16, 2, &huge),
        raw_frame(ApiKey::DescribeConfigs as i16, 1, &huge),
    ];
    for request in &cases {
        fixture.socket().send(request).assert_closed();
    }
    wait_until("a log line each", || {
        fixture.broker.count_in_log(&[CLOSING]) == cases.len()
    });
    assert!(fixture.broker.peak_memory_bytes() < 256 << 20);
    fixture.assert_unharmed();
}

#[test]
fn a_batch_that_expands_too_far_is_too_large() {
    let mut fixture = Fixture::new(&["message.max.decompressed.bytes=100000"]);
    for &codec in &Codec::ALL[1..] {
        let answer =
            fixture
                .bystander
                .produce(&fixture.topic, 0, &Batch::sized(200_000).compressed(codec));
        assert_eq!(answer, Err(code::MESSAGE_TOO_LARGE), "{codec:?}");
    }
    let claims_4_gb = Batch::sized(1)
        .compressed(Codec::Snappy)
        .encode_around(&[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]);
    assert!(
        fixture
            .bystander
            .produce_bytes(&fixture.topic, 0, claims_4_gb)
            .is_err()
    );
    assert!(fixture.broker.peak_memory_bytes() < 256 << 20);
    fixture.assert_unharmed();
    for &codec in &Codec::ALL[1..] {
        fixture
            .bystander
            .produce(&fixture.topic, 0, &Batch::sized(90_000).compressed(codec))
            .unwrap();
    }
}

#[test]
fn a_connection_over_the_limit_is_closed_until_another_leaves() {
    let mut fixture = Fixture::new(&["max.connections=3"]);
    let mut admitted = vec![fixture.socket(), fixture.socket()];
    assert!(admitted.iter_mut().all(is_served));
    assert!(!is_served(&mut fixture.socket()));
    fixture.broker.wait_for_log(&[CLOSING, "max.connections"]);
    fixture.assert_unharmed();
    admitted.pop();
    wait_until("the freed place", || is_served(&mut fixture.socket()));
}

#[test]
fn an_idle_connection_is_closed() {
    let broker = Broker::start(&["connections.max.idle.ms=300"]);
    Socket::connect(&broker.address()).assert_closed();

    let mut used = eventually("an answer", || {
        let mut socket = Socket::connect(&broker.address());
        is_served(&mut socket).then_some(socket)
    });
    used.assert_closed();
}

#[test]
fn a_half_sent_request_times_out_and_a_silent_connection_does_not() {
    let mut fixture = Fixture::new(&["request.receive.timeout.ms=1000"]);
    let request = fixture.produce_frame(1000);
    let mut sockets = [2, 4, request.len() - 1].map(|sent| {
        let mut socket = fixture.socket();
        socket.send(&request[..sent]);
        socket
    });
    sockets.iter_mut().for_each(Socket::assert_closed);
    wait_until("three log lines", || {
        fixture
            .broker
            .count_in_log(&[CLOSING, "request.receive.timeout.ms"])
            == 3
    });
    fixture.assert_unharmed();
}

#[test]
fn trickling_does_not_keep_a_request_alive() {
    let mut fixture = Fixture::new(&["request.receive.timeout.ms=1000"]);
    let mut socket = fixture.socket();
    let request = fixture.produce_frame(100_000);
    let mut bytes = request.chunks(1);
    wait_until("the timeout", || {
        socket.send(bytes.next().unwrap());
        fixture
            .broker
            .count_in_log(&[CLOSING, "request.receive.timeout.ms"])
            > 0
    });
    socket.assert_closed();
    fixture.assert_unharmed();
}

#[test]
fn a_small_request_budget_delays_requests_and_drops_none() {
    let mut fixture = Fixture::new(&["queued.max.request.bytes=65536"]);
    // Clients that leave in mid-request must give their share back.
    for _ in 0..8 {
        fixture
            .socket()
            .send(&fixture.produce_frame(60_000)[..50_000]);
    }
    let requests = [100, 30_000, 200_000]
        .map(|size| fixture.produce_frame(size))
        .concat()
        .repeat(10);
    let mut sockets = [(); 4].map(|()| fixture.socket());
    thread::scope(|scope| {
        for socket in &mut sockets {
            scope.spawn(|| {
                socket.send(&requests);
                let mut previous = -1;
                for _ in 0..30 {
                    let answer = &socket.receive::<ProduceRequest>(PRODUCE).responses[0]
                        .partition_responses[0];
                    assert!(
                        answer.error_code == 0 && answer.base_offset > previous,
                        "{answer:?}"
                    );
                    previous = answer.base_offset;
                }
            });
        }
    });
    assert_eq!(fixture.bystander.watermarks(&fixture.topic, 0), (0, 120));
}

#[test]
fn a_start_finishes_its_own_deletions_and_leaves_an_operators_folder() {
    let mut broker = Broker::start(&[]);
    broker.terminate();
    let [operators, own] = ["x-0.deleted", "x-0.1700000000000.0.deleted"].map(|name| {
        let folder = broker.folder().join(name);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("00000000000000000000.log"), "records").unwrap();
        folder.join("00000000000000000000.log")
    });
    broker.restart(&[]);
    wait_until("the unfinished deletion", || !own.exists());
    broker.terminate();
    assert_eq!(fs::read_to_string(operators).unwrap(), "records");
}

#[test]
fn garbage_costs_only_its_connection() {
    println!("seed {SEED}");
    let mut random = SmallRng::seed_from_u64(SEED);
    let mut fixture = Fixture::new(&[]);
    for (api, versions) in penstock_protocol::served() {
        for version in versions.flat_map(|version| [version; 3]) {
            let body: Vec<u8> = (0..random.random_range(0..200))
                .map(|_| random.random())
                .collect();
            let request = raw_frame(api as i16, version, &body);
            // Some requests are so simple that any bytes will do.
            if guard(&request[4..], usize::MAX).is_err() {
                fixture.socket().send(&request).assert_closed();
            }
        }
    }
    fixture.broker.wait_for_log(&[CLOSING]);
    fixture.assert_unharmed();
}

/// These mostly pass the guard, and so bring odd values to the handlers behind it.
#[test]
fn requests_with_a_damaged_byte_are_answered_or_closed() {
    println!("seed {SEED}");
    let mut random = SmallRng::seed_from_u64(SEED);
    let mut fixture = Fixture::new(&["auto.create.topics.enable=false"]);
    let target = fixture.bystander.create(1, &[]);
    fixture
        .bystander
        .produce(&target, 0, &Batch::of(&["v"]))
        .unwrap();
    let originals = [
        frame(PRODUCE, &target.produce(&[(0, Batch::of(&["v"]).encode())])),
        frame(
            FETCH,
            &target
                .fetch(&[(0, 0)])
                .with_min_bytes(0)
                .with_session_epoch(0),
        ),
        frame(13, &target.fetch(&[(0, 0)]).with_min_bytes(0)),
        frame(7, &target.list_offsets(0, LATEST)),
        frame(12, &target.metadata(12)),
        frame(
            4,
            &InitProducerIdRequest::default().with_transactional_id(None),
        ),
    ];
    for original in originals {
        // One byte cannot make a fetch wait, which takes both `min_bytes` and `max_wait_ms`, nor
        // turn `acks=-1` into 0.
        let body_start = 4 + guard(&original[4..], usize::MAX).unwrap().body_start;
        for position in body_start..original.len() {
            for byte in [0x7f, 0x80, random.random()] {
                let mut request = original.clone();
                request[position] = byte;
                let answered = fixture.socket().send(&request).next_frame().is_some();
                assert!(
                    !answered || guard(&request[4..], usize::MAX).is_ok(),
                    "{request:?}"
                );
            }
        }
    }
    fixture.assert_unharmed();
    fixture.broker.terminate();
}
