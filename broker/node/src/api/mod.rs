//! Kafka's requests, a file each.
//!
//! Produce requests are pipelined: the next request is read while earlier batches are on their way
//! to the disk. Any other request waits for the replies before it, and holds up those after it, so
//! a connection sees its requests take effect in order, as it does with Kafka.

mod access;
mod admin;
mod api_versions;
mod bad_records;
mod caller;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod fetch;
mod find_coordinator;
mod groups;
mod init_producer_id;
mod list_offsets;
mod login;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod scatter;
mod throttle;
mod transactions;

use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiKey, FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use penstock_auth::{ListenerSecurity, Principal};
use penstock_coordinator::group::Client;
use penstock_metadata::{MAX_NAME_LENGTH, Traffic};
use penstock_protocol::{GuardError, Head, encode_response, guard};

use self::caller::Caller;
use self::login::Login;
use self::throttle::{Throttle, Toll};
use crate::connection::{Charge, Closing, Connection, Reply};
use crate::context::{Context, Kind};

type Partition = crate::partition::Partition<penstock_engine::disk::CompioDisk>;

/// The requests of one connection, and what they remember from one to the next.
pub(crate) struct Requests {
    context: Rc<Context>,
    connection: Rc<Connection>,
    login: Login,
    throttle: Throttle,
    fetch_session: Option<fetch::Session>,
    redirects: fetch::Redirects,
}

impl Requests {
    /// Without a `principal`, the connection must log in.
    pub fn new(
        context: Rc<Context>,
        (connection, listener_security): (Rc<Connection>, Arc<ListenerSecurity>),
        principal: Option<Principal>,
    ) -> Requests {
        Requests {
            context,
            connection,
            login: Login::new(listener_security, principal),
            throttle: Throttle::default(),
            fetch_session: None,
            redirects: Default::default(),
        }
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.login.principal()
    }

    /// Handles one frame as far as it must be before the next is read.
    pub async fn handle(&mut self, frame: Bytes, charge: Charge) -> Result<(), Closing> {
        let at = (&*self.context, &self.connection);
        let started = self.context.usage.start();
        if self.login.expects_bare_token() {
            return Box::pin(self.login.handle_bare(at, frame)).await;
        }
        let head = match guard(&frame, self.context.config().request_max_elements) {
            Ok(head) => head,
            Err(GuardError::UnsupportedVersion {
                api: ApiKey::ApiVersions,
                correlation_id,
                ..
            }) => {
                self.connection
                    .reserve_reply()
                    .fill(api_versions::unsupported(correlation_id));
                return Ok(());
            }
            Err(error @ GuardError::TooManyElements { .. }) => {
                return Err(Closing::BadRequest(format!(
                    "{error} (request.max.elements)"
                )));
            }
            Err(error) => return Err(Closing::BadRequest(error.to_string())),
        };
        let body = || frame.slice(head.body_start..);
        let principal = match (head.api, self.login.principal()) {
            (ApiKey::SaslHandshake | ApiKey::SaslAuthenticate, _) => {
                let outcome = Box::pin(self.login.handle(at, &head, body())).await;
                self.context.usage.finish(Kind::of(head.api), started);
                return outcome;
            }
            (ApiKey::ApiVersions, known) if known.is_some() || self.login.is_new() => {
                let response = api_versions::handle(head.version, &decode(&head, body())?);
                self.connection
                    .reserve_reply()
                    .fill(encode(&head, &response));
                self.context.usage.finish(Kind::of(head.api), started);
                self.connection.replies_sent().await;
                return Ok(());
            }
            (_, Some(principal)) => principal.clone(),
            (api, None) => return Err(self.login.refuse(api)),
        };
        let traffic = match head.api {
            ApiKey::Produce => Some(Traffic::Produce),
            ApiKey::Fetch => Some(Traffic::Fetch),
            _ => None,
        };
        let mut toll = Toll::default();
        if let Some(traffic) =
            traffic.filter(|_| !self.context.view().image.access.quotas.is_empty())
        {
            let (at, client) = ((at.0, &**at.1), head.client_id(&frame));
            toll = self
                .throttle
                .toll(at, (&principal, &client), traffic)
                .await?;
        }

        if head.api == ApiKey::Produce {
            let (request, throttle_ms) = (decode(&head, body())?, toll.charge(at.0, frame.len()));
            self.context.usage.produced(frame.len());
            drop(frame);
            let at = (&self.context, &self.connection, &*principal);
            produce::handle(at, (head, throttle_ms, started), request, charge).await;
        } else {
            self.connection.replies_ready().await;
            let slot = self.connection.reserve_reply();
            let answer = self.answer((&principal, &mut toll), &head, frame, charge);
            let reply = Box::pin(answer).await.unwrap_or_else(Reply::Close);
            if head.api == ApiKey::Fetch {
                self.context.usage.fetched(&reply);
            }
            slot.fill(reply);
            self.context.usage.finish(Kind::of(head.api), started);
            // Such a reply can be large, so a connection has one at a time.
            self.connection.replies_sent().await;
        }
        (self.throttle.wait((&self.context, &self.connection), &toll)).await
    }

    async fn answer(
        &mut self,
        (principal, toll): (&str, &mut Toll),
        head: &Head,
        frame: Bytes,
        charge: Charge,
    ) -> Result<Reply, Closing> {
        let (client_id, body) = (
            head.client_id(&frame).into_owned(),
            frame.slice(head.body_start..),
        );
        drop(frame);
        let (caller, version) = (
            &Caller::new(&self.context, &self.connection, principal),
            head.version,
        );
        Ok(match head.api {
            ApiKey::Fetch => {
                let request: FetchRequest = decode(head, body)?;
                let forgotten = request
                    .forgotten_topics_data
                    .iter()
                    .map(|topic| &topic.topic);
                check_names(
                    request
                        .topics
                        .iter()
                        .map(|topic| &topic.topic)
                        .chain(forgotten),
                )?;
                fetch::handle(
                    (caller, toll),
                    (&mut self.fetch_session, &mut self.redirects),
                    head,
                    (request, charge),
                )
                .await
            }
            ApiKey::ListOffsets => {
                let request: ListOffsetsRequest = decode(head, body)?;
                check_names(request.topics.iter().map(|topic| &topic.name))?;
                encode(head, &list_offsets::handle(caller, version, request).await)
            }
            ApiKey::Metadata => encode(
                head,
                &metadata::handle(caller, version, decode(head, body)?).await,
            ),
            ApiKey::OffsetForLeaderEpoch => {
                let request: OffsetForLeaderEpochRequest = decode(head, body)?;
                check_names(request.topics.iter().map(|topic| &topic.topic))?;
                encode(
                    head,
                    &offset_for_leader_epoch::handle(caller, request).await,
                )
            }
            ApiKey::CreateTopics => encode(
                head,
                &create_topics::handle(caller, decode(head, body)?).await,
            ),
            ApiKey::DeleteTopics => encode(
                head,
                &delete_topics::handle(caller, version, decode(head, body)?).await,
            ),
            ApiKey::DeleteRecords => encode(
                head,
                &delete_records::handle(caller, decode(head, body)?).await,
            ),
            ApiKey::InitProducerId => encode(
                head,
                &init_producer_id::handle(caller, version, &decode(head, body)?).await,
            ),
            ApiKey::DescribeConfigs => {
                encode(head, &describe_configs::handle(caller, decode(head, body)?))
            }
            ApiKey::DescribeCluster => encode(
                head,
                &describe_cluster::handle(caller, &decode(head, body)?),
            ),
            ApiKey::FindCoordinator => encode(
                head,
                &find_coordinator::handle(caller, version, decode(head, body)?).await,
            ),
            api if transactions::serves(api) => transactions::handle(caller, head, body).await?,
            api if access::serves(api) => access::handle(caller, head, body).await?,
            api if admin::serves(api) => admin::handle(caller, head, body).await?,
            // The rest, from JoinGroup to DeleteGroups, are for a group's coordinator.
            _ => {
                let client = Client {
                    id: client_id,
                    host: format!("/{}", caller.connection.peer.ip().to_canonical()),
                };
                groups::handle(
                    &groups::Asker {
                        caller,
                        client,
                        version,
                    },
                    head,
                    (body, charge),
                )
                .await?
            }
        })
    }
}

/// Refuses a name that no topic can have, before it is hashed once for each partition.
fn check_names<'a>(mut names: impl Iterator<Item = &'a TopicName>) -> Result<(), Closing> {
    match names.find(|name| name.len() > MAX_NAME_LENGTH) {
        Some(name) => Err(Closing::BadRequest(format!(
            "a topic name has {} bytes",
            name.len()
        ))),
        None => Ok(()),
    }
}

fn decode<R: Decodable>(head: &Head, mut body: Bytes) -> Result<R, Closing> {
    R::decode(&mut body, head.version)
        .map_err(|cause| Closing::BadRequest(format!("malformed {:?} request: {cause}", head.api)))
}

fn encode<R: Encodable + HeaderVersion>(head: &Head, response: &R) -> Reply {
    let mut frame = BytesMut::with_capacity(128);
    match encode_response(&mut frame, head, response) {
        Ok(()) => Reply::Bytes(frame.freeze()),
        Err(cause) => Reply::Close(Closing::BadRequest(format!(
            "can't answer {:?}: {cause}",
            head.api
        ))),
    }
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// The keys that occur more than once.
fn repeated<K: Clone + Eq + std::hash::Hash>(
    keys: impl Iterator<Item = K>,
) -> std::collections::HashSet<K> {
    let mut seen = std::collections::HashSet::new();
    keys.filter(|key| !seen.insert(key.clone())).collect()
}
