//! A cluster of two brokers in memory that can misbehave, to show that the lab notices.
//!
//! Node 0 leads the even partitions and node 1 the odd ones, and each refuses the other's.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use penstock_engine::format::Batch;
use penstock_protocol::{Head, encode_response, guard};

const NOT_LEADER: i16 = 6;
const NOT_ENOUGH_REPLICAS: i16 = 19;

/// What happens to the tenth batch.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Lose,
    Duplicate,
    Refuse,
    Damage,
    /// The whole cluster stops for this long.
    Freeze(Duration),
}

#[derive(Default)]
pub struct State {
    /// Each partition's batches, by topic.
    topics: BTreeMap<TopicName, Vec<Log>>,
    pub created: Vec<create_topics_request::CreatableTopic>,
    pub deleted: Vec<TopicName>,
    pub batches: u64,
    pub records: u64,
    fault: Fault,
    ports: Vec<u16>,
}

#[derive(Clone, Default)]
struct Log {
    batches: BTreeMap<i64, Bytes>,
    end: i64,
}

impl Log {
    fn append(&mut self, batch: &[u8], records: i64) {
        let mut batch = batch.to_vec();
        batch[..8].copy_from_slice(&self.end.to_be_bytes());
        self.batches.insert(self.end, batch.into());
        self.end += records;
    }
}

pub struct Mock(Arc<Mutex<State>>);

impl Mock {
    pub fn start(fault: Fault) -> Mock {
        let shared = Arc::new(Mutex::new(State {
            fault,
            ..State::default()
        }));
        for node in 0..2 {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            shared.lock().unwrap().ports.push(port);
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || serve(stream, node, &shared));
                }
            });
        }
        Mock(shared)
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.state().ports[1])
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

fn serve(mut stream: TcpStream, node: i32, shared: &Mutex<State>) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut size = [0; 4];
        stream.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut frame)?;
        let head = guard(&frame, usize::MAX).unwrap();
        let body = Bytes::from(frame).slice(head.body_start..);
        if head.api == ApiKey::Fetch {
            // Stands in for a long poll.
            thread::sleep(Duration::from_millis(5));
        }
        let mut state = shared.lock().unwrap();
        let reply = match head.api {
            ApiKey::ApiVersions => answer(&head, body, |_: ApiVersionsRequest| Some(versions())),
            ApiKey::Metadata => answer(&head, body, |r| Some(state.metadata(r))),
            ApiKey::CreateTopics => answer(&head, body, |r| Some(state.create(r))),
            ApiKey::DeleteTopics => answer(&head, body, |r| Some(state.delete(r))),
            ApiKey::ListOffsets => answer(&head, body, |r| Some(state.list_offsets(r))),
            ApiKey::Produce => answer(&head, body, |r| state.produce(r, node)),
            ApiKey::Fetch => answer(&head, body, |r| Some(state.fetch(r, node))),
            other => panic!("the lab sent {other:?}"),
        };
        drop(state);
        stream.write_all(&reply)?;
    }
}

fn answer<Q: Decodable, A: Encodable + HeaderVersion>(
    head: &Head,
    mut body: Bytes,
    handle: impl FnOnce(Q) -> Option<A>,
) -> BytesMut {
    let mut reply = BytesMut::new();
    if let Some(response) = handle(Q::decode(&mut body, head.version).unwrap()) {
        encode_response(&mut reply, head, &response).unwrap();
    }
    reply
}

/// The oldest versions that the lab speaks; a real broker gives it the newest.
fn versions() -> ApiVersionsResponse {
    let served = [
        (ApiKey::Produce, 3),
        (ApiKey::Fetch, 4),
        (ApiKey::ListOffsets, 1),
        (ApiKey::Metadata, 4),
        (ApiKey::CreateTopics, 2),
        (ApiKey::DeleteTopics, 1),
    ];
    let served = served.map(|(api, version)| {
        api_versions_response::ApiVersion::default()
            .with_api_key(api as i16)
            .with_max_version(version)
    });
    ApiVersionsResponse::default().with_api_keys(served.to_vec())
}

impl State {
    fn metadata(&self, request: MetadataRequest) -> MetadataResponse {
        use metadata_response::*;
        let brokers = (0..).zip(&self.ports).map(|(node, &port)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(node))
                .with_host("127.0.0.1".into())
                .with_port(port.into())
        });
        let topics = request.topics.unwrap().into_iter().map(|topic| {
            let count = self.topics[topic.name.as_ref().unwrap()].len() as i32;
            let partitions = (0..count).map(|index| {
                MetadataResponsePartition::default()
                    .with_partition_index(index)
                    .with_leader_id(BrokerId(index % 2))
            });
            MetadataResponseTopic::default()
                .with_name(topic.name)
                .with_partitions(partitions.collect())
        });
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_topics(topics.collect())
    }

    fn create(&mut self, mut request: CreateTopicsRequest) -> CreateTopicsResponse {
        let topic = request.topics.remove(0);
        let logs = vec![Log::default(); topic.num_partitions as usize];
        assert!(self.topics.insert(topic.name.clone(), logs).is_none());
        let result = create_topics_response::CreatableTopicResult::default();
        let result = result.with_name(topic.name.clone());
        self.created.push(topic);
        CreateTopicsResponse::default().with_topics(vec![result])
    }

    fn delete(&mut self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        self.deleted.extend(request.topic_names);
        DeleteTopicsResponse::default()
    }

    fn list_offsets(&self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        use list_offsets_response::*;
        let topic = &request.topics[0];
        let partitions = topic.partitions.iter().map(|asked| {
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_offset(self.topics[&topic.name][asked.partition_index as usize].end)
        });
        let topic = ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect());
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    fn produce(&mut self, request: ProduceRequest, node: i32) -> Option<ProduceResponse> {
        use produce_response::*;
        let topic = &request.topic_data[0];
        let partitions = topic.partition_data.iter().map(|data| {
            let answer = PartitionProduceResponse::default().with_index(data.index);
            if data.index % 2 != node {
                return answer.with_error_code(NOT_LEADER);
            }
            let mut batch = data.records.clone().unwrap();
            let records = Batch::split(&mut batch.clone())
                .unwrap()
                .unwrap()
                .next_offset()
                .0;
            let log = &mut self.topics.get_mut(&topic.name).unwrap()[data.index as usize];
            let answer = answer.with_base_offset(log.end);
            self.batches += 1;
            self.records += records as u64;
            match if self.batches == 10 {
                self.fault
            } else {
                Fault::None
            } {
                Fault::None => {}
                Fault::Lose => return answer,
                Fault::Duplicate => log.append(&batch, records),
                Fault::Refuse => return answer.with_error_code(NOT_ENOUGH_REPLICAS),
                Fault::Damage => batch = [&batch[..17], &[0; 4], &batch[21..]].concat().into(),
                Fault::Freeze(time) => thread::sleep(time),
            }
            log.append(&batch, records);
            answer
        });
        let topic = TopicProduceResponse::default().with_partition_responses(partitions.collect());
        (request.acks != 0).then(|| ProduceResponse::default().with_responses(vec![topic]))
    }

    fn fetch(&self, request: FetchRequest, node: i32) -> FetchResponse {
        use fetch_response::*;
        let topic = &request.topics[0];
        let partitions = topic.partitions.iter().map(|asked| {
            let log = &self.topics[&topic.topic][asked.partition as usize];
            let mut records = BytesMut::new();
            for (_, batch) in log.batches.range(asked.fetch_offset..) {
                records.extend_from_slice(batch);
            }
            // As in Kafka, the limit may cut a batch in two.
            records.truncate(asked.partition_max_bytes as usize);
            PartitionData::default()
                .with_partition_index(asked.partition)
                .with_error_code(if asked.partition % 2 == node {
                    0
                } else {
                    NOT_LEADER
                })
                .with_high_watermark(log.end)
                .with_records(Some(records.freeze()))
        });
        let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
        FetchResponse::default().with_responses(vec![topic])
    }
}
