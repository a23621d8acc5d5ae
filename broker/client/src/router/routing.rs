//! [`Router`]: finds the broker for a request, sends it, and repeats what may be repeated.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};
use std::{mem, thread};

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::FindCoordinatorRequest;

use super::error::{ErrorKind, RequestError, Result, check};
use super::metadata::{Broker, PartitionId, Topic, metadata_request, text};
use super::pool::Pool;
use super::versions::Routable;
use crate::connection::{Client, Connector, address};
use crate::error::ClientError;

const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(100);

/// Which broker a request goes to.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    /// The same broker each time, until it fails or [`Router::next_broker`] is called.
    Any,
    /// The broker with this id, if the latest metadata lists it.
    Broker(i32),
    /// The controller that the latest metadata names, or else any broker.
    Controller,
    /// The leader of this partition.
    Leader(&'a PartitionId),
    /// The coordinator of this group.
    Group(&'a str),
    /// The coordinator of this transactional id.
    Transaction(&'a str),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CoordinatorKey {
    key_type: i8,
    key: String,
}

impl CoordinatorKey {
    const GROUP: i8 = 0;
    const TRANSACTION: i8 = 1;

    fn new(key_type: i8, key: &str) -> CoordinatorKey {
        let key = key.to_owned();
        CoordinatorKey { key_type, key }
    }
}

/// A client of a whole cluster. It caches the brokers, leaders and coordinators, and keeps a
/// connection to each broker that it has used.
///
/// A call **tries once**, unless its description says that it retries. Put it in
/// [`Router::retry`] to repeat it. Once one broker has given its metadata all of them are known, so
/// the bootstrap brokers need not stay up.
#[derive(Debug)]
pub struct Router {
    pool: Pool,
    timeout: Duration,
    /// The candidates for [`Route::Any`], which takes the first. There is always one.
    addresses: VecDeque<String>,
    learns_addresses: bool,
    /// Whether `addresses` rotates before its next use. With a flag, two reports of one failure
    /// can't skip a broker.
    is_turning: bool,
    brokers: BTreeMap<i32, Broker>,
    controller: i32,
    cluster_id: Option<String>,
    leaders: HashMap<PartitionId, i32>,
    coordinators: HashMap<CoordinatorKey, String>,
}

impl Router {
    /// Names the cluster at `bootstrap`, a comma-separated list of `HOST:PORT`, and connects to
    /// nothing yet. The connector's timeout is how long each request waits for its response.
    pub fn new(bootstrap: &str, connector: Connector) -> Router {
        let addresses = bootstrap.split(',').map(|one| one.trim().to_owned());
        Router {
            pool: Pool::new(connector),
            timeout: Duration::from_secs(60),
            addresses: addresses.collect(),
            learns_addresses: true,
            is_turning: false,
            brokers: BTreeMap::new(),
            controller: -1,
            cluster_id: None,
            leaders: HashMap::new(),
            coordinators: HashMap::new(),
        }
    }

    /// How long a call that retries goes on. With zero every call tries once. The default is 60 s.
    pub fn with_timeout(mut self, timeout: Duration) -> Router {
        self.timeout = timeout;
        self
    }

    /// Keeps [`Route::Any`] to the bootstrap addresses, whatever the brokers advertise.
    pub fn with_bootstrap_only(mut self) -> Router {
        self.learns_addresses = false;
        self
    }

    pub(crate) fn with_connector(mut self, connector: Connector) -> Router {
        self.pool = Pool::new(connector);
        self
    }

    /// Another client of the same cluster, with the same settings and its own connections.
    pub fn another(&self) -> Router {
        Router {
            timeout: self.timeout,
            learns_addresses: self.learns_addresses,
            is_turning: self.is_turning,
            ..Router::new(&self.bootstrap(), self.pool.connector.clone())
        }
    }

    /// Asks each bootstrap broker in turn for the brokers, until one answers. The error names
    /// every failure.
    pub fn connect(&mut self) -> Result {
        let mut causes = Vec::new();
        for _ in 0..self.addresses.len() {
            match self.refresh_brokers() {
                Ok(()) => return Ok(()),
                Err(cause) => causes.push(cause),
            }
            self.next_broker();
        }
        let messages = Vec::from_iter(causes.iter().map(RequestError::to_string));
        Err(RequestError::new(causes[0].kind(), messages.join("; ")))
    }

    /// The addresses that [`Route::Any`] may use, separated by commas.
    pub fn bootstrap(&self) -> String {
        Vec::from(self.addresses.clone()).join(",")
    }

    /// The brokers that the latest metadata lists as live, by id.
    pub fn brokers(&self) -> &BTreeMap<i32, Broker> {
        &self.brokers
    }

    /// The cluster's id in the latest metadata.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    /// How long a call that retries goes on.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long a broker may work on a request, so that it answers before the connection gives up.
    pub fn broker_timeout(&self) -> Duration {
        self.request_timeout() / 4 * 3
    }

    /// How long a broker may work on a [`Router::change`].
    pub fn change_timeout_ms(&self) -> i32 {
        milliseconds(self.timeout.max(self.request_timeout() / 2))
    }

    fn request_timeout(&self) -> Duration {
        self.pool.connector.io_timeout()
    }

    /// Repeats `attempt` until it succeeds, fails for good, or [`Router::timeout`] has passed.
    pub fn retry<T>(&mut self, attempt: impl FnMut(&mut Router) -> Result<T>) -> Result<T> {
        self.retry_for(self.timeout, attempt)
    }

    /// As [`Router::retry`], with its own timeout. An attempt that has begun runs to its end.
    pub fn retry_for<T>(
        &mut self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut Router) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        loop {
            match attempt(self) {
                Err(error) if error.is_retriable() => {
                    self.forget_routes();
                    if began.elapsed() >= timeout {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
            thread::sleep(backoff);
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Has [`Route::Any`] move on, since the last broker may be down or behind the times.
    pub fn next_broker(&mut self) {
        self.is_turning = true;
    }

    /// Has every leader and coordinator looked up again, at the next broker. Whoever finds an error
    /// code in a response calls this, unless [`Router::retry`] does.
    pub fn forget_routes(&mut self) {
        self.leaders.clear();
        self.coordinators.clear();
        self.next_broker();
    }

    pub(super) fn forget_leader(&mut self, id: &PartitionId) {
        self.leaders.remove(id);
        self.next_broker();
    }

    /// Sends a request and waits for its response, whose error codes are the caller's to check.
    pub fn send<R: Routable>(&mut self, route: Route, request: &R) -> Result<R::Response> {
        self.exchange(route, request, |client, version| {
            call(client, version, request)
        })
    }

    /// As [`Router::send`], for a request whose response may take as long as `wait`.
    pub(crate) fn send_waiting<R: Routable>(
        &mut self,
        route: Route,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response> {
        let usual = self.request_timeout();
        self.exchange(route, request, |client, version| {
            client.set_read_timeout(wait)?;
            let response = call(client, version, request)?;
            client.set_read_timeout(usual)?;
            Ok(response)
        })
    }

    /// Sends each broker its request, and only then waits for the responses.
    pub fn send_each<R: Routable>(
        &mut self,
        requests: &BTreeMap<i32, R>,
    ) -> BTreeMap<i32, Result<R::Response>> {
        let sent = Vec::from_iter(requests.iter().map(|(&broker, request)| {
            self.exchange(Route::Broker(broker), request, |client, version| {
                client.send(version, request)
            })
        }));
        let mut responses = BTreeMap::new();
        for ((&broker, request), pending) in requests.iter().zip(sent) {
            let response = pending.and_then(|pending| match request.has_response() {
                true => self.exchange(Route::Broker(broker), request, |client, _| {
                    client.receive(pending)
                }),
                false => Ok(R::Response::default()),
            });
            responses.insert(broker, response);
        }
        responses
    }

    /// Sends the same request to every live broker.
    pub fn send_to_all<R: Routable + Clone>(
        &mut self,
        request: &R,
    ) -> BTreeMap<i32, Result<R::Response>> {
        let requests = self.brokers.keys().map(|&id| (id, request.clone()));
        self.send_each(&requests.collect())
    }

    /// Sends a change to the controller. It retries until it has a connection, but never sends
    /// twice, since the first may have been made.
    pub fn change<R: Routable>(&mut self, request: &R) -> Result<R::Response> {
        self.retry(|router| {
            router.refresh_brokers()?;
            // An idle connection may have died unnoticed, which would leave the outcome unknown.
            let address = router.address_of(Route::Controller)?;
            router.pool.close(&address);
            router.version(Route::Controller, request)
        })?;
        let wait = self.timeout.saturating_add(self.request_timeout());
        (self.send_waiting(Route::Controller, request, wait)).map_err(|cause| {
            let cause = cause.with_kind(ErrorKind::OutcomeUnknown);
            cause.context("the change may or may not have been made")
        })
    }

    /// The version in which `request` would be sent.
    pub fn version<R: Routable>(&mut self, route: Route, request: &R) -> Result<i16> {
        self.exchange(route, request, |_, version| Ok(version))
    }

    /// Asks which brokers are live.
    pub fn refresh_brokers(&mut self) -> Result {
        self.metadata(Some(&[])).map(drop)
    }

    /// Asks any broker for the named topics, or for all, and caches the brokers and leaders.
    pub fn metadata(
        &mut self,
        names: Option<&[String]>,
    ) -> Result<BTreeMap<String, Result<Topic>>> {
        let response = self.send(Route::Any, &metadata_request(names))?;
        self.brokers.clear();
        for broker in response.brokers {
            let address = address(&broker.host, broker.port);
            if self.learns_addresses && !self.addresses.contains(&address) {
                self.addresses.push_back(address.clone());
            }
            let rack = broker.rack.map(|rack| rack.to_string());
            (self.brokers).insert(broker.node_id.0, Broker { address, rack });
        }
        self.controller = response.controller_id.0;
        self.cluster_id = response.cluster_id.map(|id| id.to_string());

        let mut topics = BTreeMap::new();
        for found in response.topics {
            let name = found.name.clone().unwrap_or_default().to_string();
            let topic = Topic::read(&name, &found);
            for partition in topic.iter().flat_map(|topic| &topic.partitions) {
                match partition.leader {
                    Some(leader) => self.leaders.insert(partition.id.clone(), leader),
                    None => self.leaders.remove(&partition.id),
                };
            }
            topics.insert(name, topic);
        }
        Ok(topics)
    }

    /// Each partition's leader, in order. One request looks up all that aren't cached.
    pub(super) fn leaders(&mut self, ids: &[&PartitionId]) -> Vec<Result<i32>> {
        let cached = Vec::from_iter(ids.iter().map(|id| self.leaders.get(id).copied()));
        let unknown = ids.iter().filter(|id| !self.leaders.contains_key(id));
        let mut names = Vec::from_iter(unknown.map(|id| id.topic.clone()));
        names.sort();
        names.dedup();
        let topics = match names.is_empty() {
            true => Ok(BTreeMap::new()),
            false => self.metadata(Some(&names)),
        };
        let found = |id: &PartitionId| {
            let topic = match topics.as_ref().map_err(Clone::clone)?.get(&id.topic) {
                Some(Err(cause)) if !cause.is(UnknownTopicOrPartition) => return Err(cause.clone()),
                topic => topic.and_then(|topic| topic.as_ref().ok()),
            };
            match topic.and_then(|topic| topic.partition(id.partition).ok()) {
                Some(partition) => partition.led_by(),
                // The broker may not have heard of a new partition yet, so this is retriable.
                None => Err(RequestError::new(
                    ErrorKind::Refused(UnknownTopicOrPartition),
                    "it doesn't exist",
                )),
            }
        };
        let leaders = ids.iter().zip(cached);
        (leaders.map(|(id, cached)| cached.map_or_else(|| found(id), Ok))).collect()
    }

    /// Runs `step` on the route's connection. If that fails, the route is looked up again next time.
    fn exchange<R: Routable, T>(
        &mut self,
        route: Route,
        request: &R,
        step: impl FnOnce(&mut Client, i16) -> std::result::Result<T, ClientError>,
    ) -> Result<T> {
        let outcome = self.address_of(route).and_then(|address| {
            let outcome = self.pool.with(&address, request, step);
            if outcome.as_ref().is_err_and(RequestError::is_retriable) {
                self.is_turning |= address == self.addresses[0];
            }
            outcome
        });
        if outcome.as_ref().is_err_and(RequestError::is_retriable) {
            match route {
                Route::Leader(id) => self.forget_leader(id),
                Route::Group(_) | Route::Transaction(_) => self.forget_routes(),
                Route::Any | Route::Broker(_) | Route::Controller => {}
            }
        }
        outcome
    }

    fn address_of(&mut self, route: Route) -> Result<String> {
        match route {
            Route::Any => {
                if mem::take(&mut self.is_turning) {
                    self.addresses.rotate_left(1);
                }
                Ok(self.addresses[0].clone())
            }
            Route::Broker(id) => match self.brokers.get(&id) {
                Some(broker) => Ok(broker.address.clone()),
                None => Err(RequestError::new(
                    ErrorKind::Unreachable,
                    format!("broker {id} is down"),
                )),
            },
            Route::Controller => match self.brokers.get(&self.controller) {
                Some(broker) => Ok(broker.address.clone()),
                None => self.address_of(Route::Any),
            },
            Route::Leader(id) => {
                let leader = self.leaders(&[id]).remove(0)?;
                self.address_of(Route::Broker(leader))
            }
            Route::Group(id) => self.coordinator(CoordinatorKey::new(CoordinatorKey::GROUP, id)),
            Route::Transaction(id) => {
                self.coordinator(CoordinatorKey::new(CoordinatorKey::TRANSACTION, id))
            }
        }
    }

    fn coordinator(&mut self, key: CoordinatorKey) -> Result<String> {
        if let Some(address) = self.coordinators.get(&key) {
            return Ok(address.clone());
        }
        // A client that only talks to its coordinator has no other way to learn whom to ask next.
        self.refresh_brokers()?;
        let request = FindCoordinatorRequest::default()
            .with_key_type(key.key_type)
            .with_key(text(&key.key));
        let found = self.send(Route::Any, &request)?;
        check(found.error_code, found.error_message.as_ref())?;
        let address = address(&found.host, found.port);
        self.coordinators.insert(key, address.clone());
        Ok(address)
    }
}

fn call<R: Routable>(
    client: &mut Client,
    version: i16,
    request: &R,
) -> std::result::Result<R::Response, ClientError> {
    let pending = client.send(version, request)?;
    match request.has_response() {
        true => client.receive(pending),
        false => Ok(R::Response::default()),
    }
}

/// A time as requests carry it.
pub(crate) fn milliseconds(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}
