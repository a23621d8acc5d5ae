//! The requests that a group coordinator answers. This takes each to its coordinator's shard.

mod admin;
mod offset_fetch;
pub(super) mod screen;

use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{Either, select};
use kafka_protocol::messages::ApiKey;
use penstock_coordinator::group::{Client, ClientRequest, OFFSETS_TOPIC, Request, Response};
use penstock_metadata::PartitionId;
use penstock_protocol::Head;

use super::find_coordinator::locate;
use super::{Caller, decode, encode};
use crate::connection::{Charge, Closing, Reply};
use crate::failure::Failure;
use crate::mailbox::ShardId;

/// Who is asking, and from which shard.
pub(super) struct Asker<'a> {
    pub caller: &'a Caller<'a>,
    pub client: Client,
    pub version: i16,
}

pub(super) async fn handle(
    asker: &Asker<'_>,
    head: &Head,
    (body, charge): (Bytes, Charge),
) -> Result<Reply, Closing> {
    let request = match head.api {
        ApiKey::JoinGroup => Request::Join(decode(head, body)?),
        ApiKey::SyncGroup => Request::Sync(decode(head, body)?),
        ApiKey::Heartbeat => Request::Heartbeat(decode(head, body)?),
        ApiKey::LeaveGroup => Request::Leave(decode(head, body)?),
        ApiKey::ConsumerGroupHeartbeat => Request::ConsumerHeartbeat(decode(head, body)?),
        ApiKey::OffsetCommit => Request::Commit(decode(head, body)?),
        ApiKey::OffsetDelete => Request::DeleteOffsets(decode(head, body)?),
        ApiKey::OffsetFetch => {
            return Ok(encode(
                head,
                &offset_fetch::handle(asker, decode(head, body)?).await,
            ));
        }
        ApiKey::DescribeGroups => {
            return Ok(encode(
                head,
                &admin::describe(asker, decode(head, body)?).await,
            ));
        }
        ApiKey::ConsumerGroupDescribe => {
            return Ok(encode(
                head,
                &admin::describe_consumers(asker, decode(head, body)?).await,
            ));
        }
        ApiKey::DeleteGroups => {
            return Ok(encode(
                head,
                &admin::delete(asker, decode(head, body)?).await,
            ));
        }
        ApiKey::ListGroups => {
            return Ok(encode(head, &admin::list(asker, decode(head, body)?).await));
        }
        other => unreachable!("the guard lets {other:?} through, and nothing handles it"),
    };
    // These two wait for other members, and the overdraft is for finishing.
    let response = if !matches!(request, Request::Join(_) | Request::Sync(_)) {
        asker.ask(request).await
    } else if charge.is_overdrawn() {
        request.failure(head.version, Failure::CoordinatorLoading.code())
    } else {
        match select(
            pin!(asker.ask(request)),
            pin!(asker.caller.connection.hung_up()),
        )
        .await
        {
            Either::Left((response, _)) => response,
            Either::Right(_) => return Err(Closing::Gone),
        }
    };
    Ok(match response {
        Response::Join(response) => encode(head, &response),
        Response::Sync(response) => encode(head, &response),
        Response::Heartbeat(response) => encode(head, &response),
        Response::Leave(response) => encode(head, &response),
        Response::ConsumerHeartbeat(response) => encode(head, &response),
        Response::Commit(response) => encode(head, &response),
        Response::DeleteOffsets(response) => encode(head, &response),
        _ => mismatched(),
    })
}

impl Asker<'_> {
    /// Sends a request to its group's coordinator at once, and gives a future of the response.
    fn ask(&self, mut request: Request) -> impl Future<Output = Response> {
        let mut withheld = None;
        let place = screen::request(self.caller, self.version, &mut request).and_then(|answer| {
            withheld = answer;
            locate(
                self.caller.context,
                OFFSETS_TOPIC,
                request.group_id().unwrap_or_default(),
            )
        });
        let response = match place {
            Ok(place) => Either::Left(self.ask_at(place, request)),
            Err(failure) => Either::Right(std::future::ready(
                request.failure(self.version, failure.code()),
            )),
        };
        async { screen::response(self.caller, response.await, withheld) }
    }

    fn ask_at(
        &self,
        (shard, id): (ShardId, PartitionId),
        request: Request,
    ) -> impl Future<Output = Response> + Unpin + use<> {
        let (reply_handle, response) = self.caller.context.shard_sender.expect();
        let asked = ClientRequest {
            client: self.client.clone(),
            version: self.version,
            request,
        };
        self.caller.context.shard_sender.send(shard, move |owner| {
            let replier = owner.clone();
            let respond =
                Box::new(move |response| replier.shard_sender.answer(reply_handle, response));
            owner.coordinators.groups.submit(id, asked, respond);
        });
        response
    }

    /// Asks about many groups, a few at a time so that the shards' other work goes on.
    async fn ask_each(&self, mut requests: impl Iterator<Item = Request>) -> Vec<Response> {
        const AT_ONCE: usize = 256;
        let mut responses = Vec::new();
        loop {
            let asked: Vec<_> = requests
                .by_ref()
                .take(AT_ONCE)
                .map(|request| self.ask(request))
                .collect();
            if asked.is_empty() {
                return responses;
            }
            for response in asked {
                responses.push(response.await);
            }
        }
    }
}

fn mismatched() -> ! {
    unreachable!("a coordinator answers a request with its own kind of response")
}
