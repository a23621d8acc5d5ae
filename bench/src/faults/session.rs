//! The scenarios' client. It tries each thing once, so that they see every failure.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, InitProducerIdRequest,
};
use penstock_check::RecordId;
use penstock_client::{
    Connector, FetchOptions, Isolation, NewTopic, PartitionId, ProduceOptions, Route, Router,
    check, text,
};
use penstock_engine::format::Batch;

use super::records::{Fetched, committed};
use crate::error::Error;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// A topic's name and a partition's number.
pub(super) type Place<'a> = (&'a str, i32);

#[derive(Debug)]
pub(super) struct Replicas {
    pub name: String,
    pub leader: Option<i32>,
    pub isr: Vec<i32>,
    pub count: usize,
}

pub(super) struct Session {
    router: Router,
    /// The first damaged answer to this client, or to any that came from [`Session::another`].
    served_damage: Arc<OnceLock<String>>,
}

impl Session {
    pub fn new(brokers: Vec<String>) -> Session {
        let connector = Connector::default().with_timeout(ANSWER_TIMEOUT);
        Session {
            router: Router::new(&brokers.join(","), connector)
                .with_bootstrap_only()
                .with_timeout(Duration::ZERO),
            served_damage: Arc::default(),
        }
    }

    /// Another client of the same cluster.
    pub fn another(&self) -> Session {
        Session {
            served_damage: self.served_damage.clone(),
            router: self.router.another(),
        }
    }

    pub fn served_damage(&self) -> Option<&String> {
        self.served_damage.get()
    }

    pub fn bootstrap(&self) -> String {
        self.router.bootstrap()
    }

    /// Those of one topic or of all, as the next broker in turn knows them.
    pub fn partitions(&mut self, topic: Option<&str>) -> Result<Vec<Replicas>, Error> {
        let names = topic.map(|name| vec![name.to_owned()]);
        let mut all = Vec::new();
        for topic in self.next_broker().metadata(names.as_deref())?.into_values() {
            all.extend(topic?.partitions.into_iter().map(|it| Replicas {
                name: it.id.to_string(),
                leader: it.leader,
                isr: it.in_sync,
                count: it.replicas.len(),
            }));
        }
        all.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(all)
    }

    pub fn create(
        &mut self,
        topic: &str,
        replicas: &[&[i32]],
        configs: &[(&str, &str)],
    ) -> Result<(), Error> {
        let created = self.next_broker().create_topic(&NewTopic {
            name: topic,
            assignments: replicas,
            settings: configs.to_vec(),
            ..NewTopic::default()
        });
        match created {
            Err(cause) if !cause.is(ResponseError::TopicAlreadyExists) => Err(cause.into()),
            _ => Ok(()),
        }
    }

    pub fn elect_uncleanly(&mut self, (topic, index): Place<'_>) -> Result<(), Error> {
        const UNCLEAN: i8 = 1;
        let partitions = TopicPartitions::default()
            .with_topic(text(topic))
            .with_partitions(vec![index]);
        let request = ElectLeadersRequest::default()
            .with_election_type(UNCLEAN)
            .with_topic_partitions(Some(vec![partitions]));
        let topics = self
            .next_broker()
            .send(Route::Any, &request)?
            .replica_election_results;
        let result = only(topics.into_iter().flat_map(|it| it.partition_result))?;
        Ok(check(result.error_code, None)?)
    }

    pub fn reassign(&mut self, (topic, index): Place<'_>, ids: &[usize]) -> Result<(), Error> {
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(Some(ids.iter().map(|id| BrokerId(*id as i32)).collect()));
        let topic = ReassignableTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        let answer = self.next_broker().send(Route::Any, &request)?;
        check(answer.error_code, None)?;
        let result = only(answer.responses.into_iter().flat_map(|it| it.partitions))?;
        Ok(check(result.error_code, None)?)
    }

    pub fn new_producer_id(&mut self) -> Result<i64, Error> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let answer = self.next_broker().send(Route::Any, &request)?;
        check(answer.error_code, None)?;
        Ok(answer.producer_id.0)
    }

    /// Gives the batch's offset, unless `acks` is 0.
    pub fn produce(
        &mut self,
        place: Place<'_>,
        acks: i16,
        batch: Bytes,
    ) -> Result<Option<i64>, Error> {
        let batches = BTreeMap::from([(PartitionId::new(place.0, place.1), batch)]);
        let options = ProduceOptions {
            acks,
            timeout: ANSWER_TIMEOUT / 2,
            transactional_id: None,
        };
        Ok(only(self.router.produce(&batches, options).into_values())??)
    }

    /// Reads as `read_committed` does.
    pub fn fetch(&mut self, place: Place<'_>, from: i64) -> Result<Fetched, Error> {
        let answer = self.fetch_answer(place, from)?;
        committed(answer, from).map_err(|cause| self.note_served(place, from, &cause))
    }

    /// The whole batches of one reply, between which compaction may have left gaps.
    pub fn fetch_batches(&mut self, place: Place<'_>, from: i64) -> Result<Vec<Batch>, Error> {
        let mut bytes = self.fetch_answer(place, from)?.records.unwrap_or_default();
        let batches = std::iter::from_fn(|| Batch::split(&mut bytes).transpose());
        (batches.collect::<Result<_, _>>())
            .map_err(|cause| self.note_served(place, from, &format!("a damaged batch: {cause}")))
    }

    fn note_served(&self, (topic, index): Place<'_>, from: i64, damage: &str) -> Error {
        let text = format!("a fetch of {topic}-{index} from offset {from} was served {damage}");
        let _ = self.served_damage.set(text.clone());
        Error::Broker(text)
    }

    fn fetch_answer(&mut self, place: Place<'_>, from: i64) -> Result<PartitionData, Error> {
        let id = PartitionId::new(place.0, place.1);
        let options = FetchOptions {
            isolation: Isolation::Committed,
            max_wait: Duration::ZERO,
        };
        Ok(only(
            self.router.fetch([(&id, from)], options).into_values(),
        )??)
    }

    /// Fails while a transaction is open.
    pub fn read_all(&mut self, place: Place<'_>) -> Result<Vec<(i64, RecordId)>, Error> {
        let (mut all, mut from) = (Vec::new(), 0);
        loop {
            let found = self.fetch(place, from)?;
            all.extend(found.records);
            if found.next >= found.high_watermark {
                return Ok(all);
            } else if std::mem::replace(&mut from, found.next) == found.next {
                return Err(Error::Broker(format!(
                    "a transaction is open at offset {from}"
                )));
            }
        }
    }

    /// Brokers are asked in turn, since any one may be down, or behind in its metadata.
    fn next_broker(&mut self) -> &mut Router {
        self.router.next_broker();
        &mut self.router
    }
}

fn only<T>(mut answers: impl Iterator<Item = T>) -> Result<T, Error> {
    answers
        .next()
        .ok_or(Error::Broker("the answer leaves the partition out".into()))
}
