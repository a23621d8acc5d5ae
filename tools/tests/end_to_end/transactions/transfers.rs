//! Transfers through librdkafka stay exact while processors, leaders and coordinators are killed.
//!
//! A processor reads an order, and in one transaction writes its two legs to the ledger and commits
//! its offset. A leg names the attempt that wrote it, or says that the attempt will never commit. A
//! processor must be a process if it is to be killed, so the test runs itself again as those.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use penstock_harness::Process;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use uuid::Uuid;

use super::fixture::{GROUP_KEY, READ_COMMITTED, SETTINGS, TRANSACTION_KEY, coordinator};
use crate::broker::{PATIENCE, wait_until};
use crate::cluster::nodes::Cluster;
use crate::driver::{LATEST, LIST_OFFSETS, Topic};

/// Set in a processor's process, to the brokers, the two topics and its transactional id.
const AS_PROCESSOR: &str = "PENSTOCK_TEST_PROCESSOR";
/// Set in a processor that replaces one that was told to hang.
const TOLD_TO_HANG: &str = "PENSTOCK_TEST_PROCESSOR_HANGS";
const GROUP: &str = "transfers";
const DOOMED: &str = "doomed";
const PARTITIONS: i64 = 6;
const ACCOUNTS: i64 = 17;
const BACKLOG: i64 = 24;

type Writer = ThreadedProducer<DefaultProducerContext>;

fn config(bootstrap: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", bootstrap)
        .set("retry.backoff.ms", "10")
        .set("retry.backoff.max.ms", "200")
        .set("reconnect.backoff.max.ms", "200");
    config
}

fn consumer(bootstrap: &str, group: &str) -> BaseConsumer {
    config(bootstrap)
        .set("group.id", group)
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("fetch.wait.max.ms", "50")
        .set("fetch.error.backoff.ms", "50")
        .set("heartbeat.interval.ms", "100")
        .set("session.timeout.ms", "3000")
        .create()
        .unwrap()
}

/// The account and amount of an order's debit, and of its credit.
fn legs(order: i64) -> [(i64, i64); 2] {
    let (from, amount) = (order % ACCOUNTS, 1 + order % 97);
    [(from, -amount), ((from + 1 + order % 5) % ACCOUNTS, amount)]
}

fn send(writer: &Writer, topic: &str, key: i64, value: &str) -> KafkaResult<()> {
    let record = BaseRecord::<(), _>::to(topic).partition((key % PARTITIONS) as i32);
    writer.send(record.payload(value)).map_err(|(e, _)| e)
}

fn run_processor(words: &str) -> ! {
    static HANGS: AtomicBool = AtomicBool::new(false);
    HANGS.fetch_or(env::var_os(TOLD_TO_HANG).is_some(), Relaxed);
    thread::spawn(|| {
        io::stdin().lines().for_each(|_| HANGS.store(true, Relaxed));
        // The pipe closes when the test ends, however that happens.
        process::exit(0);
    });
    let words: [&str; 4] = Vec::from_iter(words.split(' ')).try_into().unwrap();
    // Ends the line that the test harness began.
    println!();
    loop {
        let error = process_orders(words, &HANGS).unwrap_err();
        println!("starting again after {error}");
        use RDKafkaErrorCode::{OutOfOrderSequenceNumber, Unknown};
        let code = error.rdkafka_error_code();
        assert!(!matches!(code, Some(OutOfOrderSequenceNumber | Unknown)));
    }
}

/// Replaces this process unless the sender is dropped within twice a transaction's timeout.
///
/// librdkafka sends offsets to the group coordinator that it has cached. If that broker is gone it
/// ignores the call's timeout, and looks for another only when some connection comes or goes.
fn watchdog(hangs: &'static AtomicBool) -> mpsc::Sender<()> {
    let (guard, dropped) = mpsc::channel();
    thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(10)) == Err(RecvTimeoutError::Timeout) {
            println!("starting again, because sending offsets outlasts its timeout");
            let mut again = Command::new(env::current_exe().unwrap());
            again.envs(hangs.load(Relaxed).then_some((TOLD_TO_HANG, "1")));
            panic!("{}", again.args(env::args().skip(1)).exec());
        }
    });
    guard
}

/// Aborts a first attempt at every third order. Once `hangs` is raised, it leaves one open.
fn process_orders(
    [brokers, orders, ledger, id]: [&str; 4],
    hangs: &'static AtomicBool,
) -> KafkaResult<()> {
    let writer: Writer = config(brokers)
        .set("transactional.id", id)
        .set("transaction.timeout.ms", "5000")
        .set("linger.ms", "0")
        .create()?;
    writer.init_transactions(PATIENCE)?;
    let consumer = consumer(brokers, GROUP);
    consumer.subscribe(&[orders])?;
    loop {
        let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) else {
            continue;
        };
        let order: i64 = (record.payload_view::<str>().unwrap().unwrap().parse()).unwrap();
        let member = consumer.group_metadata().unwrap();
        let (mut offsets, next) = (TopicPartitionList::new(), record.offset() + 1);
        offsets.add_partition_offset(orders, record.partition(), Offset::Offset(next))?;
        let write = |attempt: &str| -> KafkaResult<()> {
            writer.begin_transaction()?;
            for (account, amount) in legs(order) {
                let leg = format!("{order} {account} {amount} {attempt}");
                send(&writer, ledger, account, &leg)?;
            }
            let guard = watchdog(hangs);
            writer.send_offsets_to_transaction(&offsets, &member, Duration::from_secs(3))?;
            drop(guard);
            // A flush would look only ten times a second.
            wait_until("the legs to be written", || writer.in_flight_count() == 0);
            Ok(())
        };
        if next % 3 == 0 {
            write(DOOMED)?;
            if hangs.load(Relaxed) {
                println!("open");
                loop {
                    thread::park();
                }
            }
            writer.abort_transaction(PATIENCE)?;
        }
        write(&Uuid::new_v4().to_string())?;
        writer.commit_transaction(PATIENCE)?;
    }
}

struct Processor {
    child: Process,
    is_hanging: Arc<AtomicBool>,
}

impl Processor {
    fn spawn(cluster: &Cluster, bank: &Bank, id: &'static str) -> Processor {
        let (orders, ledger) = (&bank.orders.name.0, &bank.ledger.name.0);
        let words = format!("{} {orders} {ledger} {id}", cluster.bootstrap());
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "--nocapture", thread::current().name().unwrap()])
            .env(AS_PROCESSOR, words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = Process::spawn(&mut command).unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let is_hanging = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_hanging);
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                println!("{id}: {line}");
                flag.fetch_or(line == "open", Relaxed);
            }
        });
        Processor { child, is_hanging }
    }

    /// Returns once it has stopped with a transaction open.
    fn hang(&mut self, bank: &mut Bank) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
        wait_until("a transaction to hang", || {
            bank.step();
            self.is_hanging.load(Relaxed)
        });
    }

    fn kill(mut self) {
        assert_eq!(self.child.status(), None, "a processor failed");
    }
}

/// Places orders, and checks each leg that a reader at `read_committed` gets.
struct Bank {
    orders: Topic,
    ledger: Topic,
    feeder: Writer,
    reader: BaseConsumer,
    placed: i64,
    /// The attempt behind each order of which one leg has been read.
    halves: BTreeMap<i64, String>,
    settled: BTreeSet<i64>,
    balances: [i64; ACCOUNTS as usize],
    legs_read: usize,
}

impl Bank {
    fn open(cluster: &Cluster) -> Bank {
        let replicas = [&[1, 2, 3][..], &[2, 3, 1], &[3, 1, 2]].repeat(2);
        let [orders, ledger] = [(); 2].map(|()| cluster.create(&replicas, &[]));
        let reader = consumer(&cluster.bootstrap(), "unused");
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&ledger.name, 0, PARTITIONS as i32 - 1);
        all.set_all_offsets(Offset::Beginning).unwrap();
        reader.assign(&all).unwrap();
        let mut feeder = config(&cluster.bootstrap());
        Bank {
            orders,
            ledger,
            feeder: feeder.set("enable.idempotence", "true").create().unwrap(),
            reader,
            placed: 0,
            halves: BTreeMap::new(),
            settled: BTreeSet::new(),
            balances: [0; ACCOUNTS as usize],
            legs_read: 0,
        }
    }

    fn step(&mut self) {
        while self.placed < self.settled.len() as i64 + BACKLOG {
            let order = self.placed;
            send(&self.feeder, &self.orders.name, order, &order.to_string()).unwrap();
            self.placed += 1;
        }
        self.read();
    }

    fn read(&mut self) {
        while let Some(polled) = self.reader.poll(Duration::ZERO) {
            let Ok(record) = polled else { continue };
            let leg = record.payload_view::<str>().unwrap().unwrap();
            let (numbers, attempt) = leg.rsplit_once(' ').unwrap();
            let numbers = Vec::from_iter(numbers.split(' ').map(|it| it.parse::<i64>().unwrap()));
            let [order, account, amount]: [i64; 3] = numbers.try_into().unwrap();
            assert_ne!(attempt, DOOMED, "read an aborted or open leg: {leg}");
            assert!(!self.settled.contains(&order), "booked twice: {leg}");
            if let Some(other) = self.halves.remove(&order) {
                assert_eq!(other, attempt, "read part of a transaction: {leg}");
                self.settled.insert(order);
            } else {
                self.halves.insert(order, attempt.to_owned());
            }
            self.balances[account as usize] += amount;
            self.legs_read += 1;
        }
    }

    /// Goes on until an order that isn't placed yet has settled in each partition.
    #[track_caller]
    fn progress(&mut self, after: &str) {
        let mut awaited = self.placed..self.placed + PARTITIONS;
        wait_until(&format!("transfers after {after}"), || {
            self.step();
            awaited.start += i64::from(self.settled.contains(&awaited.start));
            awaited.is_empty()
        });
        println!("{} transfers after {after}", self.settled.len());
    }

    fn close(mut self, cluster: &Cluster) {
        wait_until("every order to settle", || {
            self.read();
            self.settled.len() as i64 == self.placed
        });
        // A last record in each partition shows when the reader has passed all that is there.
        let placed = self.placed;
        let last = (0..PARTITIONS).map(|partition| (placed + partition / 2, partition));
        for (order, partition) in last.clone() {
            let leg = format!("{order} 0 0 last");
            send(&self.feeder, &self.ledger.name, partition, &leg).unwrap();
        }
        wait_until("the end of the ledger", || {
            self.read();
            last.clone().all(|(order, _)| self.settled.contains(&order))
        });
        assert_eq!(self.legs_read as i64, 2 * self.placed + PARTITIONS);
        let mut expected = [0; ACCOUNTS as usize];
        for (account, amount) in (0..self.placed).flat_map(legs) {
            expected[account as usize] += amount;
        }
        assert_eq!(self.balances, expected);

        for partition in 0..PARTITIONS as i32 {
            let stable = self.ledger.list_offsets(partition, LATEST);
            let stable = stable.with_isolation_level(READ_COMMITTED);
            wait_until("no transaction to be open", || {
                let mut leader = cluster.leader(&self.ledger, partition);
                let end = leader.look_up(&self.ledger, partition, LATEST).offset;
                leader.list_one(LIST_OFFSETS, &stable).offset == end
            });
        }
        let stored = cluster.leader(&self.ledger, 0).read_all(&self.ledger, 0);
        let values = stored.into_iter().flat_map(|batch| batch.records);
        let mut values = values.filter_map(|record| record.value);
        assert!(values.any(|value| value.ends_with(DOOMED.as_bytes())));
        cluster.wait_until_identical(&self.ledger);
    }
}

#[test]
fn totals_stay_exact_while_processors_leaders_and_coordinators_are_killed() {
    if let Ok(words) = env::var(AS_PROCESSOR) {
        run_processor(&words);
    }
    let mut cluster = Cluster::start(&[&SETTINGS[..], &["min.insync.replicas=2"]].concat());
    let mut bank = Bank::open(&cluster);
    let [mut first, mut second] =
        ["first", "second"].map(|id| Processor::spawn(&cluster, &bank, id));
    bank.progress("the start");

    first.hang(&mut bank);
    first.kill();
    let first = Processor::spawn(&cluster, &bank, "first");
    bank.progress("a processor was replaced inside a transaction");

    let asked = cluster[1].address();
    for role in ["coordinator", "leader", "group's coordinator"] {
        let node = match role {
            "coordinator" => coordinator(&asked, TRANSACTION_KEY, "second"),
            "leader" => cluster.wait_until_in_sync(&bank.ledger)[0].leader,
            _ => coordinator(&asked, GROUP_KEY, GROUP),
        };
        cluster.kill(&[node]);
        bank.progress(&format!("node {node} was killed as the {role}"));
        cluster.restart(&[node]);
        bank.progress("it came back");
    }

    second.hang(&mut bank);
    let node = coordinator(&asked, TRANSACTION_KEY, "second");
    second.kill();
    cluster.kill(&[node]);
    cluster.restart(&[node]);
    bank.progress("a processor and its coordinator left a transaction to time out");

    bank.close(&cluster);
    first.kill();
}
