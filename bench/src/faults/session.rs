//! A client that tries each thing once. After any failure it looks its leaders up afresh.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, CreateTopicsRequest, ElectLeadersRequest,
    FetchRequest, InitProducerIdRequest, MetadataRequest, MetadataResponse, ProduceRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};
use penstock_check::RecordId;
use penstock_client::{Client, Connector, address};
use penstock_engine::format::{Batch, Scratch};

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

/// What one fetch found.
pub(super) struct Fetched {
    pub records: Vec<(i64, RecordId)>,
    /// Where to go on.
    pub next: i64,
    pub high_watermark: i64,
}

pub(super) struct Session {
    brokers: VecDeque<String>,
    connections: HashMap<String, Client>,
    leaders: HashMap<(String, i32), String>,
    /// The first damaged answer to this client, or to any that came from [`Session::another`].
    served_damage: Arc<OnceLock<String>>,
}

impl Session {
    pub fn new(brokers: Vec<String>) -> Session {
        Session {
            brokers: brokers.into(),
            connections: HashMap::new(),
            leaders: HashMap::new(),
            served_damage: Arc::default(),
        }
    }

    /// Another client of the same cluster.
    pub fn another(&self) -> Session {
        Session {
            served_damage: self.served_damage.clone(),
            ..Session::new(self.brokers.clone().into())
        }
    }

    pub fn served_damage(&self) -> Option<&String> {
        self.served_damage.get()
    }

    pub fn bootstrap(&self) -> String {
        Vec::from(self.brokers.clone()).join(",")
    }

    pub fn connector() -> Connector {
        Connector::default().with_timeout(ANSWER_TIMEOUT)
    }

    pub fn brokers(&mut self) -> Result<Vec<usize>, Error> {
        let brokers = self.metadata(None)?.brokers;
        Ok(brokers
            .iter()
            .map(|broker| broker.node_id.0 as usize)
            .collect())
    }

    /// Those of one topic or of all, as the next broker in turn knows them.
    pub fn partitions(&mut self, topic: Option<&str>) -> Result<Vec<Replicas>, Error> {
        let mut all = Vec::new();
        for topic in self.metadata(topic)?.topics {
            check(topic.error_code)?;
            let name = topic.name.unwrap_or_default();
            all.extend(topic.partitions.iter().map(|it| Replicas {
                name: format!("{}-{}", name.as_str(), it.partition_index),
                leader: Some(it.leader_id.0).filter(|id| *id >= 0),
                isr: it.isr_nodes.iter().map(|id| id.0).collect(),
                count: it.replica_nodes.len(),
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
        let assignments = (0..).zip(replicas).map(|(index, ids)| {
            let ids = ids.iter().copied().map(BrokerId).collect();
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(ids)
        });
        let configs = configs.iter().map(|(key, value)| {
            CreatableTopicConfig::default()
                .with_name(text(key))
                .with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(topic))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let created = self
            .ask_any(5, &CreateTopicsRequest::default().with_topics(vec![topic]))?
            .topics;
        let codes = created.iter().map(|topic| topic.error_code);
        codes
            .filter(|code| *code != ResponseError::TopicAlreadyExists.code())
            .try_for_each(check)
    }

    pub fn elect_uncleanly(&mut self, (topic, index): Place<'_>) -> Result<(), Error> {
        const UNCLEAN: i8 = 1;
        let partitions = TopicPartitions::default()
            .with_topic(text(topic))
            .with_partitions(vec![index]);
        let request = ElectLeadersRequest::default()
            .with_election_type(UNCLEAN)
            .with_topic_partitions(Some(vec![partitions]));
        let topics = self.ask_any(2, &request)?.replica_election_results;
        check(only(topics.into_iter().flat_map(|it| it.partition_result))?.error_code)
    }

    pub fn reassign(&mut self, (topic, index): Place<'_>, ids: &[usize]) -> Result<(), Error> {
        let partition = ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(Some(ids.iter().map(|id| BrokerId(*id as i32)).collect()));
        let topic = ReassignableTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        let answer = self.ask_any(0, &request)?;
        check(answer.error_code)?;
        check(only(answer.responses.into_iter().flat_map(|it| it.partitions))?.error_code)
    }

    pub fn new_producer_id(&mut self) -> Result<i64, Error> {
        let answer = self.ask_any(
            1,
            &InitProducerIdRequest::default().with_transactional_id(None),
        )?;
        check(answer.error_code).map(|()| answer.producer_id.0)
    }

    /// Gives the batch's offset, unless `acks` is 0.
    pub fn produce(
        &mut self,
        place: Place<'_>,
        acks: i16,
        batch: Bytes,
    ) -> Result<Option<i64>, Error> {
        let partition = PartitionProduceData::default()
            .with_index(place.1)
            .with_records(Some(batch));
        let topic = TopicProduceData::default()
            .with_name(text(place.0))
            .with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(acks)
            .with_timeout_ms(ANSWER_TIMEOUT.as_millis() as i32 / 2)
            .with_topic_data(vec![topic]);
        self.with_leader(place, |client| {
            let pending = client.send(8, &request)?;
            if acks == 0 {
                return Ok(None);
            }
            let topics = client.receive(pending)?.responses;
            let answer = only(
                topics
                    .into_iter()
                    .flat_map(|topic| topic.partition_responses),
            )?;
            check(answer.error_code).map(|()| Some(answer.base_offset))
        })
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
        let partition = FetchPartition::default()
            .with_partition(place.1)
            .with_fetch_offset(from)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default()
            .with_topic(text(place.0))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_isolation_level(1)
            .with_topics(vec![topic]);
        self.with_leader(place, |client| {
            let topics = client.call(11, &request)?.responses;
            let answer = only(topics.into_iter().flat_map(|topic| topic.partitions))?;
            check(answer.error_code).map(|()| answer)
        })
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

    fn metadata(&mut self, topic: Option<&str>) -> Result<MetadataResponse, Error> {
        let topics =
            topic.map(|name| vec![MetadataRequestTopic::default().with_name(Some(text(name)))]);
        self.ask_any(
            7,
            &MetadataRequest::default()
                .with_topics(topics)
                .with_allow_auto_topic_creation(false),
        )
    }

    fn ask_any<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response, Error> {
        self.brokers.rotate_left(1);
        self.with(self.brokers[0].clone(), |client| {
            Ok(client.call(version, request)?)
        })
    }

    fn with_leader<T>(
        &mut self,
        (topic, index): Place<'_>,
        act: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let key = (topic.to_owned(), index);
        let leader = match self.leaders.remove(&key) {
            Some(leader) => leader,
            None => {
                let found = self.metadata(Some(topic))?;
                let mut partitions = found.topics.iter().flat_map(|topic| &topic.partitions);
                let id = partitions
                    .find(|it| it.partition_index == index)
                    .map(|it| it.leader_id);
                let leader = found
                    .brokers
                    .iter()
                    .find(|broker| Some(broker.node_id) == id);
                let leader =
                    leader.ok_or(Error::Broker(format!("{topic}-{index} has no leader")))?;
                address(&leader.host, leader.port)
            }
        };
        let outcome = self.with(leader.clone(), act)?;
        self.leaders.insert(key, leader);
        Ok(outcome)
    }

    fn with<T>(
        &mut self,
        broker: String,
        act: impl FnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut client = match self.connections.remove(&broker) {
            Some(client) => client,
            None => Session::connector().connect(&broker)?,
        };
        let outcome = act(&mut client)?;
        self.connections.insert(broker, client);
        Ok(outcome)
    }
}

pub(super) fn value_of(record: RecordId) -> Bytes {
    format!("{} {} {:100}", record.producer, record.number, "").into()
}

fn record_in(value: &[u8]) -> Option<RecordId> {
    let mut words = str::from_utf8(value).ok()?.split(' ');
    Some(RecordId {
        producer: words.next()?.parse().ok()?,
        number: words.next()?.parse().ok()?,
    })
}

/// The records of a reply, from `from` on, without those of aborted transactions. The error says
/// what is wrong with the reply. The log must not be compacted, since each batch must follow the last.
fn committed(answer: PartitionData, from: i64) -> Result<Fetched, String> {
    let damaged = |cause| format!("a damaged batch: {cause}");
    let (mut bytes, mut aborted) = (
        answer.records.unwrap_or_default(),
        answer.aborted_transactions.unwrap_or_default(),
    );
    let (mut records, mut next, mut aborting) = (Vec::new(), from, HashSet::new());
    while let Some(batch) = Batch::split(&mut bytes).map_err(damaged)? {
        let offsets = batch.base_offset().0..batch.next_offset().0;
        if !offsets.contains(&next) || (next > from && offsets.start != next) {
            return Err(format!("offsets {offsets:?} in place of {next}"));
        }
        next = offsets.end;
        aborting.extend(
            aborted
                .extract_if(.., |it| it.first_offset < next)
                .map(|it| it.producer_id.0),
        );
        let producer = batch.producer().map_or(-1, |(id, _)| id);
        if batch.is_control() {
            aborting.remove(&producer);
        } else if !batch.is_transactional() || !aborting.contains(&producer) {
            let visited = batch.for_each_record(&mut Scratch::default(), |record| {
                // The checker takes a record that can't be read for one that nobody sent.
                let unknown = RecordId {
                    producer: u32::MAX,
                    number: 0,
                };
                records.push((
                    record.offset.0,
                    record.value.and_then(record_in).unwrap_or(unknown),
                ));
            });
            visited.map_err(damaged)?;
        }
    }
    // Only a later batch may be cut short by the size limit.
    if next == from && !bytes.is_empty() {
        return Err("a first batch that is cut short".to_owned());
    }
    records.retain(|(offset, _)| *offset >= from);
    Ok(Fetched {
        records,
        next,
        high_watermark: answer.high_watermark,
    })
}

fn only<T>(mut answers: impl Iterator<Item = T>) -> Result<T, Error> {
    answers
        .next()
        .ok_or(Error::Broker("the answer leaves the partition out".into()))
}

fn check(code: i16) -> Result<(), Error> {
    (code == 0).then_some(()).ok_or(Error::Refused(code))
}

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

#[cfg(test)]
mod tests {
    use penstock_engine::{LeaderEpoch, Offset};

    use super::*;
    use crate::faults::writer::batch_of;

    #[test]
    fn a_served_batch_is_refused_for_any_flipped_bit_that_a_client_could_notice() {
        const LEADER_EPOCH: std::ops::Range<usize> = 12..16;
        let record = RecordId {
            producer: 0,
            number: 0,
        };
        let batch = Batch::split(&mut batch_of(record, None)).unwrap().unwrap();
        let batch = batch.placed(Offset(5), LeaderEpoch(0));
        let sound = [batch.parts().0, batch.parts().1].concat();
        let read = |bytes: Vec<u8>| {
            let answer = PartitionData::default().with_records(Some(bytes.into()));
            committed(answer, 5).map(|found| found.records)
        };
        assert_eq!(read(sound.clone()), Ok(vec![(5, record)]));
        for bit in (0..sound.len() * 8).filter(|bit| !LEADER_EPOCH.contains(&(bit / 8))) {
            let mut damaged = sound.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(damaged).is_err(), "bit {bit}");
        }
    }
}
