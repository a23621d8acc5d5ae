//! Three nodes under load lose the coordinator, and then the group loses a member.
//!
//! A member must be a process if it is to be killed, so each test runs itself again as its members.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader};
use std::process::{self, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;
use penstock_client::Group;
use penstock_harness::Process;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::fixture::{SETTINGS, SHORT_SESSION};
use super::librdkafka::config;
use crate::broker::{PATIENCE, eventually, wait_until};
use crate::cluster::nodes::{Cluster, others};
use crate::driver::{Topic, text};

/// Set in a member's process, to the bootstrap brokers and the topic.
const AS_MEMBER: &str = "PENSTOCK_TEST_MEMBER";
const GROUP: &str = "failover";
const PARTITIONS: usize = 6;

/// Passes on librdkafka's log, which says why an offset was reset.
struct Printer;

impl ClientContext for Printer {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        println!("{facility} {message}");
    }
}

impl ConsumerContext for Printer {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        println!("{rebalance:?}");
    }
}

/// Reports each record, commits after every fifth, and reports each commit that is acknowledged.
fn run_member(bootstrap: &str, topic: &str, assignor: &str) -> ! {
    thread::spawn(|| {
        // The pipe closes when the test ends, however that happens.
        let _ = io::stdin().read_line(&mut String::new());
        process::exit(0);
    });
    let mut config = config(bootstrap, GROUP, assignor);
    config
        .set("enable.auto.commit", "false")
        .set("reconnect.backoff.max.ms", "200");
    if !assignor.starts_with("consumer/") {
        config.set("session.timeout.ms", "3000");
    }
    config.set_log_level(RDKafkaLogLevel::Info);
    let consumer: BaseConsumer<Printer> = config.create_with_context(Printer).unwrap();
    consumer.subscribe(&[topic]).unwrap();
    // Ends the line that the test harness began.
    println!();
    loop {
        let record = match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) => record,
            Some(Err(error)) => {
                println!("{error}");
                continue;
            }
            None => continue,
        };
        let (partition, next) = (record.partition(), record.offset() + 1);
        println!("processed {partition} {}", record.offset());
        if next % 5 == 0 {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, partition, Offset::Offset(next))
                .unwrap();
            if consumer.commit(&list, CommitMode::Sync).is_ok() {
                println!("committed {partition} {next}");
            }
        }
    }
}

#[derive(Default)]
struct Reports {
    processed: [BTreeSet<i64>; PARTITIONS],
    acknowledged: [i64; PARTITIONS],
    commits_by_member: BTreeMap<u32, usize>,
}

struct Member(Process);

impl Member {
    fn spawn(cluster: &Cluster, topic: &Topic, reports: &Arc<Mutex<Reports>>) -> Member {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", "--nocapture", thread::current().name().unwrap()])
            .env(
                AS_MEMBER,
                format!("{} {}", cluster.bootstrap(), topic.name.0),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = Process::spawn(&mut command).unwrap();
        let (output, id, reports) = (
            child.stdout.take().unwrap(),
            child.id(),
            Arc::clone(reports),
        );
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                if !line.starts_with("processed") {
                    println!("member {id}: {line}");
                }
                let [what @ ("processed" | "committed"), partition, offset] =
                    Vec::from_iter(line.split(' '))[..]
                else {
                    continue;
                };
                let (partition, offset): (usize, i64) =
                    (partition.parse().unwrap(), offset.parse().unwrap());
                let mut reports = reports.lock().unwrap();
                if what == "processed" {
                    reports.processed[partition].insert(offset);
                } else {
                    reports.acknowledged[partition] = reports.acknowledged[partition].max(offset);
                    *reports.commits_by_member.entry(id).or_default() += 1;
                }
            }
        });
        Member(child)
    }
}

struct Load {
    topic: Topic,
    producer: BaseProducer,
    sent_to_each: i64,
    reports: Arc<Mutex<Reports>>,
    observer: Group,
    observed: [i64; PARTITIONS],
}

impl Load {
    /// The group's offsets must be no lower than any that was acknowledged or seen before.
    fn check_offsets(&mut self) {
        let acknowledged = self.reports.lock().unwrap().acknowledged;
        let stored = self.observer.committed().unwrap();
        for (partition, seen) in self.observed.iter_mut().enumerate() {
            let key = (self.topic.name.to_string(), partition as i32);
            let (now, floor) = (
                stored.get(&key).copied().unwrap_or(0),
                acknowledged[partition],
            );
            assert!(
                now >= floor,
                "partition {partition}: {floor} was acknowledged, but {now} is stored"
            );
            assert!(
                now >= *seen,
                "partition {partition} went back from {seen} to {now}"
            );
            *seen = now;
        }
    }

    /// Keeps a backlog in every partition until `condition` holds.
    #[track_caller]
    fn run_until(&mut self, what: &str, condition: impl Fn(&Reports) -> bool) {
        wait_until(what, || {
            if self.sent_to_each < self.observed.iter().max().unwrap() + 20 {
                for partition in (0..PARTITIONS as i32).flat_map(|partition| [partition; 5]) {
                    let record = BaseRecord::<(), _>::to(&self.topic.name).partition(partition);
                    self.producer.send(record.payload("value")).unwrap();
                }
                self.sent_to_each += 5;
            }
            self.producer.poll(Duration::ZERO);
            self.check_offsets();
            condition(&self.reports.lock().unwrap())
        });
    }

    /// Goes on until each member has committed, and each partition has passed what was sent so far.
    #[track_caller]
    fn run_until_all_progress(&mut self, members: &[Member]) {
        let (sent, before) = (
            self.sent_to_each,
            self.reports.lock().unwrap().commits_by_member.clone(),
        );
        self.run_until("every member and partition to progress", |reports| {
            let has_committed =
                |m: &Member| reports.commits_by_member.get(&m.0.id()) > before.get(&m.0.id());
            members.iter().all(has_committed)
                && reports.acknowledged.iter().all(|offset| *offset > sent)
        });
    }
}

fn lose_the_coordinator_and_then_a_member(assignor: &str) {
    if let Ok(words) = std::env::var(AS_MEMBER) {
        let (bootstrap, topic) = words.split_once(' ').unwrap();
        run_member(bootstrap, topic, assignor);
    }
    let mut cluster =
        Cluster::start(&[&SETTINGS[..], &[SHORT_SESSION, "min.insync.replicas=2"]].concat());
    let topic = cluster.create(&[&[1, 2, 3][..], &[2, 3, 1], &[3, 1, 2]].repeat(2), &[]);
    let find = FindCoordinatorRequest::default().with_key(text(GROUP));
    let coordinator = |cluster: &Cluster, asked| {
        Some(cluster.driver(asked).call(3, &find))
            .filter(|found| found.error_code == 0)
            .map(|found| found.node_id.0)
    };
    let first = eventually("a coordinator", || coordinator(&cluster, 1));
    let mut producer = ClientConfig::new();
    producer
        .set("bootstrap.servers", cluster.bootstrap())
        .set("enable.idempotence", "true");
    let mut load = Load {
        topic: topic.clone(),
        producer: producer.create().unwrap(),
        sent_to_each: 0,
        reports: Arc::default(),
        // It knows only of the node that will die, and must find the others by itself.
        observer: Group::new(&cluster[first].address(), GROUP),
        observed: [0; PARTITIONS],
    };
    let mut members = Vec::from([(); 3].map(|()| Member::spawn(&cluster, &topic, &load.reports)));
    load.run_until_all_progress(&members);

    assert_eq!(coordinator(&cluster, first), Some(first));
    cluster.kill(&[first]);
    load.run_until_all_progress(&members);
    assert_ne!(
        eventually("a coordinator", || coordinator(&cluster, others(first)[0])),
        first
    );

    members.pop();
    load.run_until_all_progress(&members);

    load.producer.flush(PATIENCE).unwrap();
    let all = BTreeSet::from_iter(0..load.sent_to_each);
    wait_until("every record to be processed", || {
        load.check_offsets();
        load.reports
            .lock()
            .unwrap()
            .processed
            .iter()
            .all(|offsets| *offsets == all)
    });
}

#[test]
fn a_classic_group_loses_no_commit_and_no_record() {
    lose_the_coordinator_and_then_a_member("range");
}

#[test]
fn a_consumer_group_loses_no_commit_and_no_record() {
    lose_the_coordinator_and_then_a_member("consumer/uniform");
}
