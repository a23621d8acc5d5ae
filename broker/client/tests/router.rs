//! The routing client against a mock cluster whose leader moves and whose brokers go down.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError::{
    self, LeaderNotAvailable, NotCoordinator, NotLeaderOrFollower, TopicAuthorizationFailed,
};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, BrokerId, FindCoordinatorResponse, HeartbeatResponse,
    ListGroupsRequest, MetadataResponse, ProduceRequest, ProduceResponse,
};
use penstock_client::{
    Connector, ErrorKind, Group, NewTopic, PartitionId, ProduceOptions, RequestError, Route,
    Router, text,
};
use penstock_protocol::{Head, encode_response, guard};

const BROKERS: i32 = 2;

/// The cluster has one topic of one partition, and one group.
#[derive(Default)]
struct State {
    ports: Vec<u16>,
    /// Leads the partition and coordinates the group.
    leader: i32,
    /// This broker hangs up on every request. It keeps its port, so no other program can take it.
    down: Option<i32>,
    /// What the leader answers a produce with.
    refusal: Option<ResponseError>,
    /// The brokers that each kind of request reached, in order.
    reached: BTreeMap<i16, Vec<i32>>,
}

struct Mock(Arc<Mutex<State>>);

impl Mock {
    fn start() -> Mock {
        let shared = Arc::<Mutex<State>>::default();
        for broker in 0..BROKERS {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = listener.local_addr().unwrap().port();
            shared.lock().unwrap().ports.push(port);
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || serve(stream, broker, &shared));
                }
            });
        }
        Mock(shared)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn address(&self, broker: usize) -> String {
        format!("127.0.0.1:{}", self.state().ports[broker])
    }

    fn router(&self, bootstrap: &[usize]) -> Router {
        let addresses = Vec::from_iter(bootstrap.iter().map(|&broker| self.address(broker)));
        Router::new(&addresses.join(","), Connector::default())
    }

    fn reached(&self, api: ApiKey) -> Vec<i32> {
        let reached = self.state().reached.get(&(api as i16)).cloned();
        reached.unwrap_or_default()
    }
}

fn serve(mut stream: TcpStream, broker: i32, shared: &Mutex<State>) -> io::Result<()> {
    loop {
        let mut size = [0; 4];
        stream.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut frame)?;
        let head = guard(&frame, usize::MAX).unwrap();
        let Some(response) = shared.lock().unwrap().answer(broker, &head) else {
            return Ok(());
        };
        stream.write_all(&response)?;
    }
}

impl State {
    /// With no response the broker hangs up, as it does on every CreateTopics.
    fn answer(&mut self, broker: i32, head: &Head) -> Option<BytesMut> {
        if self.down == Some(broker) {
            return None;
        }
        self.reached
            .entry(head.api as i16)
            .or_default()
            .push(broker);
        let unless_leader = |error| (broker != self.leader).then_some(error);
        let code = |error: Option<ResponseError>| error.map_or(0, |error| error.code());
        let mut out = BytesMut::new();
        let encoded = match head.api {
            ApiKey::ApiVersions => encode_response(&mut out, head, &versions()),
            ApiKey::Metadata => encode_response(&mut out, head, &self.metadata()),
            ApiKey::Produce => {
                let partition = PartitionProduceResponse::default()
                    .with_error_code(code(unless_leader(NotLeaderOrFollower).or(self.refusal)))
                    .with_base_offset(7);
                let topic = TopicProduceResponse::default()
                    .with_name(text("orders"))
                    .with_partition_responses(vec![partition]);
                let response = ProduceResponse::default().with_responses(vec![topic]);
                encode_response(&mut out, head, &response)
            }
            ApiKey::FindCoordinator => {
                let response = FindCoordinatorResponse::default()
                    .with_host(text("127.0.0.1"))
                    .with_port(self.ports[self.leader as usize].into());
                encode_response(&mut out, head, &response)
            }
            ApiKey::Heartbeat => {
                let error_code = code(unless_leader(NotCoordinator));
                let response = HeartbeatResponse::default().with_error_code(error_code);
                encode_response(&mut out, head, &response)
            }
            _ => return None,
        };
        encoded.unwrap();
        Some(out)
    }

    fn metadata(&self) -> MetadataResponse {
        let brokers = (0..).zip(&self.ports).map(|(id, &port)| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host(text("127.0.0.1"))
                .with_port(port.into())
        });
        let partition = MetadataResponsePartition::default().with_leader_id(BrokerId(self.leader));
        let topic = MetadataResponseTopic::default()
            .with_name(Some(text("orders")))
            .with_partitions(vec![partition]);
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_controller_id(BrokerId(self.leader))
            .with_topics(vec![topic])
    }
}

fn versions() -> ApiVersionsResponse {
    use ApiKey::{CreateTopics, FindCoordinator, Heartbeat, Metadata, Produce};
    let served = [CreateTopics, FindCoordinator, Heartbeat, Metadata, Produce].map(|api| {
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_max_version(i16::MAX)
    });
    ApiVersionsResponse::default().with_api_keys(served.to_vec())
}

fn produce(router: &mut Router) -> Result<Option<i64>, RequestError> {
    let id = PartitionId::new("orders", 0);
    let options = ProduceOptions {
        acks: -1,
        timeout: router.broker_timeout(),
        transactional_id: None,
    };
    let batches = BTreeMap::from([(id.clone(), Bytes::new())]);
    router.produce(&batches, options).remove(&id).unwrap()
}

#[test]
fn a_leader_is_looked_up_once_and_followed_when_it_moves() {
    let mock = Mock::start();
    let mut router = mock.router(&[0]);
    produce(&mut router).unwrap();
    produce(&mut router).unwrap();
    assert_eq!(mock.reached(ApiKey::Metadata), [0]);

    mock.state().leader = 1;
    assert_eq!(router.retry(produce).unwrap(), Some(7));
    assert_eq!(mock.reached(ApiKey::Produce), [0, 0, 0, 1]);
    // The second lookup goes to another broker, though the failure was reported twice.
    assert_eq!(mock.reached(ApiKey::Metadata), [0, 1]);
}

#[test]
fn a_call_alone_tries_once_and_the_next_finds_the_new_leader() {
    let mock = Mock::start();
    let mut router = mock.router(&[0]);
    produce(&mut router).unwrap();
    mock.state().leader = 1;
    assert!(produce(&mut router).unwrap_err().is(NotLeaderOrFollower));
    assert_eq!(mock.reached(ApiKey::Produce), [0, 0]);
    produce(&mut router).unwrap();

    mock.state().leader = -1;
    produce(&mut router).unwrap_err();
    assert!(produce(&mut router).unwrap_err().is(LeaderNotAvailable));
}

#[test]
fn the_route_to_a_leader_that_hangs_up_is_looked_up_again() {
    let mock = Mock::start();
    let mut router = mock.router(&[0]);
    let id = PartitionId::new("orders", 0);
    let request = ProduceRequest::default().with_acks(1);
    router.send(Route::Leader(&id), &request).unwrap();
    mock.state().down = Some(0);
    mock.state().leader = 1;
    let error = router.send(Route::Leader(&id), &request).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    router.send(Route::Leader(&id), &request).unwrap();
    assert_eq!(mock.reached(ApiKey::Produce), [0, 1]);
}

#[test]
fn one_bootstrap_broker_is_enough_and_each_failure_is_named() {
    let mock = Mock::start();
    mock.state().down = Some(0);
    mock.router(&[0, 1]).connect().unwrap();
    let error = mock.router(&[0, 0]).connect().unwrap_err();
    let one = format!("{}: the broker closed the connection", mock.address(0));
    assert_eq!(error.to_string(), format!("{one}; {one}"));
}

#[test]
fn the_bootstrap_broker_need_not_stay_up_unless_no_other_may_be_asked() {
    let mock = Mock::start();
    let mut free = mock.router(&[0]);
    let mut bound = mock.router(&[0]).with_bootstrap_only();
    free.connect().unwrap();
    bound.connect().unwrap();
    mock.state().down = Some(0);
    for _ in 0..=BROKERS {
        bound.refresh_brokers().unwrap_err();
    }
    assert_eq!(mock.reached(ApiKey::Metadata), [0, 0]);
    assert_eq!(free.topic("orders").unwrap().partitions.len(), 1);
}

#[test]
fn retries_end_at_the_deadline_with_the_last_error() {
    let mock = Mock::start();
    mock.state().refusal = Some(ResponseError::NotEnoughReplicas);
    let mut once = mock.router(&[0]).with_timeout(Duration::ZERO);
    once.retry(produce).unwrap_err();
    assert_eq!(mock.reached(ApiKey::Produce), [0]);

    let mut hasty = mock.router(&[0]).with_timeout(Duration::from_millis(50));
    let error = hasty.retry(produce).unwrap_err();
    assert_eq!(error.to_string(), "not enough replicas (error 19)");
}

#[test]
fn an_error_that_would_happen_again_is_not_retried() {
    let mock = Mock::start();
    mock.state().refusal = Some(TopicAuthorizationFailed);
    let mut router = mock.router(&[0]);
    assert!(
        router
            .retry(produce)
            .unwrap_err()
            .is(TopicAuthorizationFailed)
    );
    assert_eq!(mock.reached(ApiKey::Produce), [0]);

    let unserved = router.send(Route::Any, &ListGroupsRequest::default());
    let error = unserved.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(!error.is_retriable());
}

#[test]
fn a_change_goes_to_the_controller_and_is_never_sent_twice() {
    let mock = Mock::start();
    mock.state().leader = 1;
    let topic = NewTopic {
        name: "invoices",
        ..NewTopic::default()
    };
    let error = (mock
        .router(&[0])
        .retry(|router| router.create_topic(&topic)))
    .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(mock.reached(ApiKey::CreateTopics), [1]);
}

#[test]
fn a_group_follows_its_coordinator_past_its_only_bootstrap_broker() {
    let mock = Mock::start();
    let mut group = Group::with_router(mock.router(&[0]), "billing");
    group.heartbeat().unwrap();
    group.heartbeat().unwrap();
    assert_eq!(mock.reached(ApiKey::FindCoordinator), [0]);

    mock.state().down = Some(0);
    mock.state().leader = 1;
    group.heartbeat().unwrap();
    mock.state().down = None;
    mock.state().leader = 0;
    group.heartbeat().unwrap();
    assert_eq!(mock.reached(ApiKey::Heartbeat), [0, 0, 1, 1, 0]);
}
