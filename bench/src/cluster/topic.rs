//! A topic that exists for one pass, and the brokers that lead its partitions.
//!
//! Its name is unique, and it is deleted only if this process asked for it and was not refused.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{RequestTimedOut, UnknownTopicOrPartition};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, TopicName};
use penstock_client::{
    Connector, CreatedTopic, ErrorKind, Isolation, LATEST, NewTopic, PartitionId, Route, Router,
    text,
};

use crate::error::Error;
use crate::workload::{KEEP_EVERYTHING, Workload};

const DURABILITY_KEYS: [&str; 3] = ["flush.messages", "flush.ms", "min.insync.replicas"];

pub(crate) struct Topic {
    pub(crate) name: TopicName,
    pub(crate) leaders: Vec<Leader>,
    /// The settings that decide what an acknowledgement means, as the broker reported them.
    pub(crate) durability: BTreeMap<String, String>,
    pub(crate) connector: Connector,
    bootstrap: String,
    /// Knows the leaders, once they have been found.
    router: Router,
    owned: bool,
}

pub(crate) struct Leader {
    pub(crate) address: String,
    pub(crate) connector: Connector,
    pub(crate) partitions: Vec<i32>,
    pub(crate) produce_version: i16,
    pub(crate) fetch_version: i16,
}

impl Topic {
    pub(crate) const PREFIX: &str = "penstock-bench-";

    /// Chooses a name. Follow [`Topic::create`] with [`Topic::delete`], whatever it returns.
    pub(crate) fn new(bootstrap: &str) -> Topic {
        let name = format!("{}{}", Topic::PREFIX, uuid::Uuid::new_v4().simple());
        Topic {
            name: text(&name),
            leaders: Vec::new(),
            durability: BTreeMap::new(),
            bootstrap: bootstrap.to_owned(),
            router: router(bootstrap, &Connector::default()),
            owned: false,
            connector: Connector::default(),
        }
    }

    /// Makes the topic and waits until every partition is served, with all its replicas in sync.
    pub(crate) fn create(&mut self, workload: &Workload, stop: &AtomicBool) -> Result<(), Error> {
        self.request_creation(workload)?;
        self.await_leaders(workload, stop)
    }

    /// Finds the topic again, once brokers that were restarted serve every partition.
    pub(crate) fn rejoin(
        &mut self,
        bootstrap: &str,
        workload: &Workload,
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        self.bootstrap = bootstrap.to_owned();
        self.await_leaders(workload, stop)
    }

    fn await_leaders(&mut self, workload: &Workload, stop: &AtomicBool) -> Result<(), Error> {
        let deadline = Instant::now() + workload.timeout;
        self.router = router(&self.bootstrap, &self.connector);
        loop {
            match self.find_leaders(workload.partitions) {
                Err(Error::Broker(_)) if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            if stop.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn request_creation(&mut self, workload: &Workload) -> Result<(), Error> {
        let batch_limit = workload.batch_bytes().max(1 << 20).to_string();
        let created = router(&self.bootstrap, &self.connector).create_topic(&NewTopic {
            name: &self.name,
            partitions: Some(workload.partitions as i32),
            replicas: Some(workload.replicas as i16),
            settings: settings(workload, &batch_limit),
            ..NewTopic::default()
        });
        // A request whose answer is lost or late may still have made the topic.
        self.owned = created.as_ref().err().is_none_or(|cause| {
            cause.kind() == ErrorKind::OutcomeUnknown || cause.is(RequestTimedOut)
        });
        let created = created.map_err(|cause| match cause.kind() {
            ErrorKind::Refused(code) => Error::Broker(format!(
                "the broker refused to create the topic: {code:?}: {cause}"
            )),
            _ => cause.into(),
        })?;
        self.durability = durability_of(created);
        Ok(())
    }

    fn find_leaders(&mut self, partitions: u32) -> Result<(), Error> {
        let topics = self.router.metadata(Some(&[self.name.to_string()]))?;
        let mut led = BTreeMap::<i32, Vec<i32>>::new();
        let mut found = Vec::new();
        for partition in topics
            .values()
            .flatten()
            .flat_map(|topic| &topic.partitions)
        {
            if let Some(leader) = partition.leader
                && self.router.brokers().contains_key(&leader)
                && partition.in_sync.len() >= partition.replicas.len()
            {
                led.entry(leader).or_default().push(partition.id.partition);
                found.push(partition.id.partition);
            }
        }
        if !found.iter().copied().eq(0..partitions as i32) {
            return Err(Error::Broker(format!(
                "{} of the topic's {partitions} partitions have a leader and every replica in sync",
                found.len()
            )));
        }
        self.leaders.clear();
        for (id, partitions) in led {
            let route = Route::Broker(id);
            self.leaders.push(Leader {
                produce_version: self.router.version(route, &ProduceRequest::default())?,
                fetch_version: self.router.version(route, &FetchRequest::default())?,
                address: self.router.brokers()[&id].address.clone(),
                connector: self.connector.clone(),
                partitions,
            });
        }
        // Metadata names a leader a moment before that leader knows of the partition.
        self.stored_records().map(drop)
    }

    /// How many records consumers can see. The topic is new, so offsets count from zero.
    pub(crate) fn stored_records(&mut self) -> Result<u64, Error> {
        Ok(self.end_offsets()?.iter().sum::<i64>() as u64)
    }

    /// Each partition's high watermark.
    pub(crate) fn end_offsets(&mut self) -> Result<Vec<i64>, Error> {
        let count: usize = self.leaders.iter().map(|it| it.partitions.len()).sum();
        let ids =
            Vec::from_iter((0..count as i32).map(|index| PartitionId::new(&self.name, index)));
        match self.router.offsets(&ids, LATEST, Isolation::Uncommitted) {
            Ok(ends) => Ok(ends.into_values().map(|end| end.max(0)).collect()),
            Err(cause) if matches!(cause.kind(), ErrorKind::Refused(_)) => {
                Err(Error::Broker(cause.to_string()))
            }
            Err(cause) => Err(cause.into()),
        }
    }

    pub(crate) fn delete(&self) -> Result<(), Error> {
        if !self.owned {
            return Ok(());
        }
        let outcomes = router(&self.bootstrap, &self.connector).delete_topics(&[&self.name])?;
        match outcomes.into_values().next() {
            Some(Err(cause)) if !cause.is(UnknownTopicOrPartition) => Err(cause.into()),
            _ => Ok(()),
        }
    }
}

/// A client that tries each call once, since a retry would hide a fault of the brokers under test.
pub(super) fn router(bootstrap: &str, connector: &Connector) -> Router {
    Router::new(bootstrap, connector.clone())
        .with_bootstrap_only()
        .with_timeout(Duration::ZERO)
}

pub(super) fn durability_of(topic: CreatedTopic) -> BTreeMap<String, String> {
    let mut settings = topic.settings;
    settings.retain(|key, _| DURABILITY_KEYS.contains(&key.as_str()));
    settings
}

/// Everything that would make two brokers do different work is set, whatever their defaults.
fn settings<'a>(workload: &'a Workload, batch_limit: &'a str) -> Vec<(&'a str, &'a str)> {
    let mut settings = BTreeMap::from([
        ("compression.type", "producer"),
        ("max.message.bytes", batch_limit),
        ("message.timestamp.type", "CreateTime"),
        ("segment.bytes", "1073741824"),
    ]);
    settings.extend(KEEP_EVERYTHING);
    settings.extend((workload.topic_config.iter()).map(|(key, value)| (&**key, &**value)));
    settings.into_iter().collect()
}
