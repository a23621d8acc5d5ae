//! A broker with a topic of two partitions and a group, and what readers see there.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, FindCoordinatorRequest, GroupId, OffsetFetchRequest,
    TransactionalId,
};
use uuid::Uuid;

use super::producer::{Producer, Version, settle};
use crate::batch::{Batch, CONTROL, TRANSACTIONAL};
use crate::broker::{Broker, eventually, wait_until};
use crate::driver::{Driver, FETCH, FOR_EVER_MS, LATEST, LIST_OFFSETS, Topic, batches, text};

pub const SETTINGS: [&str; 5] = [
    "transaction.state.log.num.partitions=3",
    "offsets.topic.num.partitions=3",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=100",
];
pub const READ_COMMITTED: i8 = 1;
pub const GROUP_KEY: i8 = 0;
pub const TRANSACTION_KEY: i8 = 1;
pub const NOTHING: [&str; 0] = [];

pub struct Fixture {
    pub driver: Driver,
    pub topic: Topic,
    pub group: GroupId,
    pub version: Version,
    broker: Option<Broker>,
}

fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", Uuid::new_v4().simple())
}

/// The node that coordinates `key`, as the broker at `address` knows it.
pub fn coordinator(address: &str, key_type: i8, key: &str) -> i32 {
    let request = FindCoordinatorRequest::default().with_key_type(key_type);
    let found = settle(address, (3, &request.with_key(text(key))), |it| {
        it.error_code
    });
    assert_eq!(found.error_code, 0);
    found.node_id.0
}

/// Runs `test` for clients of each version.
pub fn for_each_version(test: impl Fn(&mut Fixture)) {
    Fixture::new().for_each_version(test);
}

impl Fixture {
    pub fn new() -> Fixture {
        match std::env::var("PENSTOCK_TEST_BOOTSTRAP") {
            Ok(address) => Fixture::at(&address, None),
            Err(_) => Fixture::on_penstock(&[]),
        }
    }

    pub fn on_penstock(settings: &[&str]) -> Fixture {
        let broker = Broker::start(&[&SETTINGS, settings].concat());
        Fixture::at(&broker.address(), Some(broker))
    }

    fn at(address: &str, broker: Option<Broker>) -> Fixture {
        let mut driver = Driver::connect(address);
        coordinator(address, GROUP_KEY, "any");
        coordinator(address, TRANSACTION_KEY, "any");
        Fixture {
            topic: driver.create(2, &[]),
            driver,
            group: GroupId(text(&unique("group"))),
            version: Version::One,
            broker,
        }
    }

    /// On a broker, a topic and a group that are the caller's.
    pub fn around(address: &str, topic: Topic, group: &str) -> Fixture {
        coordinator(address, GROUP_KEY, group);
        coordinator(address, TRANSACTION_KEY, "any");
        Fixture {
            driver: Driver::connect(address),
            topic,
            group: GroupId(text(group)),
            version: Version::One,
            broker: None,
        }
    }

    pub fn for_each_version(mut self, test: impl Fn(&mut Fixture)) {
        test(&mut self);
        println!("now with transaction version 2");
        let mut next = Fixture::at(&self.driver.address, self.broker);
        next.version = Version::Two;
        test(&mut next);
    }

    /// Has `stop` end the broker, and starts it again.
    pub fn restart(&mut self, stop: fn(&mut Broker)) {
        let broker = self.broker.as_mut().unwrap();
        stop(broker);
        broker.restart(&[]);
        self.driver = Driver::connect(&broker.address());
        self.driver.wait_for_topic(&self.topic);
    }

    /// A producer with an unused transactional id, which has sent nothing.
    pub fn stranger(&self) -> Producer {
        Producer {
            version: self.version,
            name: TransactionalId(text(&unique("producer"))),
            id: -1,
            epoch: -1,
            timeout_ms: FOR_EVER_MS,
            sequences: BTreeMap::new(),
            address: self.driver.address.clone(),
            topic: self.topic.clone(),
            group: self.group.clone(),
        }
    }

    pub fn producer(&self) -> Producer {
        self.stranger().successor()
    }

    pub fn write_plain(&mut self, partition: i32, value: &str) {
        let batch = Batch::of(&[value]);
        self.driver.produce(&self.topic, partition, &batch).unwrap();
    }

    pub fn describe(&self, producer: &Producer) -> TransactionState {
        let request = DescribeTransactionsRequest::default()
            .with_transactional_ids(vec![producer.name.clone()]);
        let mut answer = settle(&self.driver.address, (0, &request), |it| {
            it.transaction_states[0].error_code
        });
        answer.transaction_states.remove(0)
    }

    /// Ends the transaction, and waits for its markers.
    #[track_caller]
    pub fn end(&self, producer: &mut Producer, commit: bool) {
        assert_eq!(producer.end(commit), 0);
        let state = if commit {
            "CompleteCommit"
        } else {
            "CompleteAbort"
        };
        wait_until(state, || {
            self.describe(producer).transaction_state == *state
        });
    }

    /// All that a partition stores: each batch's value, or `COMMIT` or `ABORT`.
    pub fn log(&mut self, partition: i32) -> Vec<String> {
        let all = self.driver.read_all(&self.topic, partition);
        all.iter().map(shown).collect()
    }

    pub fn fetch_committed(&mut self, partition: i32, offset: i64) -> PartitionData {
        let request = self.topic.fetch(&[(partition, offset)]);
        let request = request.with_isolation_level(READ_COMMITTED);
        let answer = self.driver.fetch_one(FETCH, &request);
        assert_eq!(answer.error_code, 0);
        answer
    }

    /// What a consumer at `read_committed` hands to its application.
    pub fn visible(&mut self, partition: i32) -> Vec<String> {
        visible(&self.fetch_committed(partition, 0))
    }

    pub fn look_up_committed(&mut self, partition: i32, timestamp: i64) -> i64 {
        let request = self.topic.list_offsets(partition, timestamp);
        let request = request.with_isolation_level(READ_COMMITTED);
        let answer = self.driver.list_one(LIST_OFFSETS, &request);
        assert_eq!(answer.error_code, 0);
        answer.offset
    }

    #[track_caller]
    pub fn wait_until_stable(&mut self, partition: i32) {
        wait_until("no transaction to be open", || {
            let end = self.driver.watermarks(&self.topic, partition).1;
            self.look_up_committed(partition, LATEST) == end
        });
    }

    /// The group's offset for partition 0.
    pub fn offset(&self, require_stable: bool) -> Result<i64, i16> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(vec![topic]))
            .with_require_stable(require_stable);
        let answer = settle(&self.driver.address, (7, &request), |it| it.error_code);
        match &answer.topics[0].partitions[0] {
            found if found.error_code == 0 => Ok(found.committed_offset),
            refused => Err(refused.error_code),
        }
    }

    #[track_caller]
    pub fn stable_offset(&self) -> i64 {
        eventually("a stable offset", || self.offset(true).ok())
    }
}

pub fn shown(batch: &Batch) -> String {
    let record = &batch.records[0];
    match record.key.as_deref() {
        Some([0, 0, 0, 0]) if batch.flags & CONTROL != 0 => "ABORT".to_owned(),
        Some([0, 0, 0, 1]) if batch.flags & CONTROL != 0 => "COMMIT".to_owned(),
        _ => String::from_utf8(record.value.clone().unwrap()).unwrap(),
    }
}

/// The producer id and first offset of each aborted transaction that a fetch lists, in order.
pub fn aborted(answer: &PartitionData) -> Vec<(i64, i64)> {
    let listed = answer.aborted_transactions.iter().flatten();
    let mut all = Vec::from_iter(listed.map(|it| (it.producer_id.0, it.first_offset)));
    all.sort_by_key(|(_, first_offset)| *first_offset);
    all
}

/// Drops markers, and the batches from the start of each aborted transaction to its marker.
pub fn visible(answer: &PartitionData) -> Vec<String> {
    let (mut aborted, mut values) = (aborted(answer), Vec::new());
    for batch in batches(answer) {
        let covers = |it: &(i64, i64)| it.0 == batch.producer_id && it.1 <= batch.base_offset;
        if batch.flags & CONTROL != 0 {
            aborted.retain(|it| !covers(it));
        } else if batch.flags & TRANSACTIONAL == 0 || !aborted.iter().any(covers) {
            let records = batch.records.into_iter();
            values.extend(records.map(|it| String::from_utf8(it.value.unwrap()).unwrap()));
        }
    }
    values
}
