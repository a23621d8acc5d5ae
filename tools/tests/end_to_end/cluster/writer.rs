//! An idempotent librdkafka producer that never stops writing, whatever happens to the cluster.
//!
//! Each partition's records are numbered from 0 and none is given up on. So a record is neither
//! lost, doubled nor out of order exactly when its offset is its number.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::nodes::Cluster;
use crate::broker::{PATIENCE, wait_until};
use crate::driver::Topic;

const PARTITIONS: usize = 3;
/// The most unacknowledged records of a partition: enough for five requests in flight.
const WINDOW: usize = 50;

/// The timeouts are short, so that a paused or restarted leader is soon noticed.
const SETTINGS: [(&str, &str); 11] = [
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("linger.ms", "0"),
    ("batch.num.messages", "10"),
    ("socket.timeout.ms", "2000"),
    ("socket.connection.setup.timeout.ms", "1000"),
    ("api.version.request.timeout.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "500"),
    ("reconnect.backoff.max.ms", "200"),
    ("retry.backoff.max.ms", "200"),
    ("topic.metadata.propagation.max.ms", "600000"),
];

#[derive(Default)]
struct Ledger {
    sent: [usize; PARTITIONS],
    acknowledged: [usize; PARTITIONS],
    faults: Vec<String>,
}

#[derive(Clone, Default)]
struct Reports(Arc<Mutex<Ledger>>);

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let mut ledger = self.0.lock().unwrap();
        match result {
            Ok(record) if record.offset() == number as i64 => {
                ledger.acknowledged[record.partition() as usize] += 1;
            }
            Ok(record) => ledger
                .faults
                .push(format!("{number} got offset {}", record.offset())),
            Err((error, _)) => ledger.faults.push(format!("{number} failed: {error}")),
        }
    }
}

pub struct Writer {
    pub topic: Topic,
    reports: Reports,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    /// Makes a topic that each of three nodes leads a partition of, and returns once every
    /// partition has acknowledged records.
    pub fn start(cluster: &Cluster) -> Writer {
        let replicas: [&[i32]; PARTITIONS] = [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]];
        let configs = [("min.insync.replicas", "2"), ("segment.bytes", "65536")];
        Writer::on(cluster, cluster.create(&replicas, &configs))
    }

    /// The same on an empty topic of three partitions.
    pub fn on(cluster: &Cluster, topic: Topic) -> Writer {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap());
        for (key, value) in SETTINGS {
            config.set(key, value);
        }
        let (reports, stop) = (Reports::default(), Arc::new(AtomicBool::new(false)));
        let producer = config.create_with_context(reports.clone()).unwrap();
        let (name, stopping) = (topic.name.to_string(), stop.clone());
        let writer = Writer {
            topic,
            reports,
            stop,
            thread: Some(thread::spawn(move || write(&producer, &name, &stopping))),
        };
        writer.wait_for_progress();
        writer
    }

    /// Waits until every partition has acknowledged records that weren't yet sent at the call.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let goal = self
            .reports
            .0
            .lock()
            .unwrap()
            .sent
            .map(|sent| sent + WINDOW);
        self.wait_for_acknowledgements(goal);
    }

    /// Stops after some more progress, and checks that the replicas hold just what was sent.
    #[track_caller]
    pub fn verify(self, cluster: &Cluster) {
        let topic = self.topic.clone();
        self.verify_values(cluster);
        cluster.wait_until_identical(&topic);
    }

    /// The same for what consumers see, without a look at the files.
    #[track_caller]
    pub fn verify_values(mut self, cluster: &Cluster) {
        self.wait_for_progress();
        cluster.wait_until_in_sync(&self.topic);
        self.stop.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap();
        let sent = self.reports.0.lock().unwrap().sent;
        self.wait_for_acknowledgements(sent);
        for (partition, sent) in (0..).zip(sent) {
            let stored = cluster.values(&self.topic, partition);
            let wrong = (0..)
                .zip(&stored)
                .find(|(n, v)| **v != value(partition, *n));
            assert_eq!((stored.len(), wrong), (sent, None), "in {partition}");
        }
    }

    #[track_caller]
    fn wait_for_acknowledgements(&self, goal: [usize; PARTITIONS]) {
        wait_until(&format!("{goal:?} acknowledgements"), || {
            let ledger = self.reports.0.lock().unwrap();
            let (acknowledged, fault) = (ledger.acknowledged, ledger.faults.first().cloned());
            drop(ledger);
            assert_eq!(fault, None);
            (acknowledged.iter().zip(&goal)).all(|(count, goal)| count >= goal)
        });
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let ledger = self.reports.0.lock().unwrap();
        println!(
            "sent {:?}, acknowledged {:?}",
            ledger.sent, ledger.acknowledged
        );
    }
}

fn value(partition: i32, number: usize) -> String {
    format!("{partition}/{number:0200}")
}

fn write(producer: &BaseProducer<Reports>, topic: &str, stop: &AtomicBool) {
    while !stop.load(Relaxed) {
        let mut ledger = producer.context().0.lock().unwrap();
        for partition in 0..PARTITIONS {
            let due = ledger.sent[partition]..ledger.acknowledged[partition] + WINDOW;
            for number in due.take(5) {
                let value = value(partition as i32, number);
                let record = BaseRecord::<(), _, _>::with_opaque_to(topic, number);
                match producer.send(record.partition(partition as i32).payload(&value)) {
                    Ok(()) => ledger.sent[partition] += 1,
                    Err((error, _)) => return ledger.faults.push(error.to_string()),
                }
            }
        }
        drop(ledger);
        producer.poll(Duration::from_millis(5));
    }
    // What stays unacknowledged shows in the ledger.
    let _ = producer.flush(PATIENCE);
}
