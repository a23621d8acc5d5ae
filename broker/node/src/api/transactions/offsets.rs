//! TxnOffsetCommit. Group coordinators know it in the layout of OffsetCommit.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use penstock_coordinator::group::{Client, ClientRequest, OFFSETS_TOPIC, Request, Response};
use penstock_coordinator::state_machine::Producer;
use penstock_metadata::Image;
use penstock_metadata::acl::Kind;

use super::coordinator::{refusal_code, unexpected_response};
use crate::api::caller::Caller;
use crate::api::find_coordinator::locate;
use crate::api::groups::authorize;
use crate::coordinator::ClaimedTransaction;
use crate::env::Env;
use crate::failure::Failure;

const FIRST_ABORTABLE_VERSION: i16 = 4;
const FIRST_ADDING_VERSION: i16 = 5;

pub(in crate::api) async fn commit<E: Env>(
    caller: &Caller<'_, E>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let version = caller.version;
    let context = caller.context;
    let claim = ClaimedTransaction {
        transactional_id: request.transactional_id.as_str().into(),
        producer: Producer {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        },
        adds: version >= FIRST_ADDING_VERSION,
    };
    let allowed = caller.require_transactional_commit(&request.transactional_id, &request.group_id);
    let mut request = Request::CommitInTransaction(as_commit(request), claim.producer);
    let mut withheld = None;
    let mut image = None;
    let place = allowed.and_then(|()| {
        withheld = authorize::request(caller, version, &mut request)?;
        let image = image.insert(context.view().image.clone());
        // A commit of nothing must not begin a transaction.
        if !names_a_partition(image, &request) {
            return Err(Failure::UnknownPartition);
        } else if request.group_id() == Some("") {
            return Err(Failure::NamelessGroup);
        }
        locate(
            context,
            OFFSETS_TOPIC,
            request.group_id().unwrap_or_default(),
        )
    });
    let response = match place {
        Err(failure) => request.failure(version, failure.code()),
        Ok((shard, id)) => {
            let (reply_handle, response) = context.shard_sender.reply_channel();
            let asked = ClientRequest {
                client: Client::default(),
                version,
                request,
            };
            context.shard_sender.send(shard, move |owner| {
                let replier = owner.clone();
                let respond =
                    Box::new(move |response| replier.shard_sender.answer(reply_handle, response));
                owner
                    .coordinators
                    .commit_offsets(&owner.partitions, id, claim, asked, respond);
            });
            response.await
        }
    };
    let Response::Commit(response) = authorize::response(caller, response, withheld) else {
        unexpected_response()
    };
    let topics = response.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|one| {
            let is_unknown = |image: &Arc<Image>| !exists(image, &topic.name, one.partition_index);
            let code = match one.error_code {
                0 => 0,
                code if code == Failure::Denied(Kind::Topic).code() => code,
                _ if image.as_ref().is_some_and(is_unknown) => Failure::UnknownPartition.code(),
                code => refusal_code(code, version >= FIRST_ABORTABLE_VERSION),
            };
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(one.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

fn exists(image: &Image, topic: &str, index: i32) -> bool {
    let topic = image.topic(topic);
    topic.is_some_and(|topic| (0..topic.partitions.len() as i32).contains(&index))
}

fn names_a_partition(image: &Image, request: &Request) -> bool {
    let Request::CommitInTransaction(commit, _) = request else {
        unexpected_response()
    };
    commit.topics.iter().any(|topic| {
        (topic.partitions.iter()).any(|one| exists(image, &topic.name, one.partition_index))
    })
}

fn as_commit(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|one| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(one.partition_index)
                .with_committed_offset(one.committed_offset)
                .with_committed_leader_epoch(one.committed_leader_epoch)
                .with_committed_metadata(one.committed_metadata)
        });
        OffsetCommitRequestTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id)
        .with_generation_id_or_member_epoch(request.generation_id)
        .with_member_id(request.member_id)
        .with_group_instance_id(request.group_instance_id)
        .with_topics(topics.collect())
}
