//! Kafka's requests, a file each.
//!
//! Produce requests are pipelined: the next request is read while earlier batches are on their way
//! to the disk. Any other request waits for the replies before it, and holds up those after it, so
//! a connection sees its requests take effect in order, as it does with Kafka.

mod admin;
mod api_versions;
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
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod scatter;
mod transactions;

use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiKey, FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use penstock_wire::{GuardError, Head, encode_response, guard};

use crate::connection::{Charge, Closing, Connection, Reply};
use crate::context::Context;
use crate::group::Client;
use crate::metadata::MAX_NAME_LENGTH;

type Partition = crate::partition::Partition<penstock_engine::disk::CompioDisk>;

/// The requests of one connection, and what they remember from one to the next.
pub(crate) struct Requests {
    context: Rc<Context>,
    connection: Rc<Connection>,
    fetch_session: Option<fetch::Session>,
    redirects: fetch::Redirects,
}

impl Requests {
    pub fn new(context: Rc<Context>, connection: Rc<Connection>) -> Requests {
        Requests {
            context,
            connection,
            fetch_session: None,
            redirects: Default::default(),
        }
    }

    /// Handles one frame as far as it must be before the next is read.
    pub async fn handle(&mut self, frame: Bytes, charge: Charge) -> Result<(), Closing> {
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
        if head.api == ApiKey::Produce {
            let body = frame.slice(head.body_start..);
            drop(frame);
            produce::handle(
                &self.context,
                &self.connection,
                head,
                decode(&head, body)?,
                charge,
            )
            .await;
            return Ok(());
        }
        self.connection.replies_ready().await;
        let slot = self.connection.reserve_reply();
        slot.fill(
            Box::pin(self.answer(&head, frame, charge))
                .await
                .unwrap_or_else(Reply::Close),
        );
        // Such a reply can be large, so a connection has one at a time.
        self.connection.replies_sent().await;
        Ok(())
    }

    async fn answer(
        &mut self,
        head: &Head,
        frame: Bytes,
        charge: Charge,
    ) -> Result<Reply, Closing> {
        let (client_id, body) = (
            head.client_id(&frame).into_owned(),
            frame.slice(head.body_start..),
        );
        drop(frame);
        let (context, connection, version) = (&*self.context, &*self.connection, head.version);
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
                    context,
                    connection,
                    (&mut self.fetch_session, &mut self.redirects),
                    head,
                    (request, charge),
                )
                .await
            }
            ApiKey::ListOffsets => {
                let request: ListOffsetsRequest = decode(head, body)?;
                check_names(request.topics.iter().map(|topic| &topic.name))?;
                encode(head, &list_offsets::handle(context, version, request).await)
            }
            ApiKey::Metadata => encode(
                head,
                &metadata::handle(context, connection, version, decode(head, body)?).await,
            ),
            ApiKey::OffsetForLeaderEpoch => {
                let request: OffsetForLeaderEpochRequest = decode(head, body)?;
                check_names(request.topics.iter().map(|topic| &topic.topic))?;
                encode(
                    head,
                    &offset_for_leader_epoch::handle(context, request).await,
                )
            }
            ApiKey::ApiVersions => {
                encode(head, &api_versions::handle(version, &decode(head, body)?))
            }
            ApiKey::CreateTopics => encode(
                head,
                &create_topics::handle(context, decode(head, body)?).await,
            ),
            ApiKey::DeleteTopics => encode(
                head,
                &delete_topics::handle(context, version, decode(head, body)?).await,
            ),
            ApiKey::DeleteRecords => encode(
                head,
                &delete_records::handle(context, decode(head, body)?).await,
            ),
            ApiKey::InitProducerId => encode(
                head,
                &init_producer_id::handle(context, version, &decode(head, body)?).await,
            ),
            ApiKey::DescribeConfigs => encode(
                head,
                &describe_configs::handle(context, decode(head, body)?),
            ),
            ApiKey::DescribeCluster => encode(
                head,
                &describe_cluster::handle(context, connection, &decode(head, body)?),
            ),
            ApiKey::FindCoordinator => encode(
                head,
                &find_coordinator::handle(context, connection, version, decode(head, body)?).await,
            ),
            api if transactions::serves(api) => transactions::handle(context, head, body).await?,
            api if admin::serves(api) => admin::handle(context, head, body).await?,
            // The rest, from JoinGroup to DeleteGroups, are for a group's coordinator.
            _ => {
                let client = Client {
                    id: client_id,
                    host: format!("/{}", connection.peer.ip().to_canonical()),
                };
                groups::handle(
                    &groups::Asker {
                        context,
                        client,
                        version,
                    },
                    connection,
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
