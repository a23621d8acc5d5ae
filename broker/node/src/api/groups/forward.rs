//! The requests that a coordinator takes and answers in Kafka's own layout: those about a group's
//! membership, OffsetCommit and OffsetDelete.

use std::pin::pin;

use futures_util::future::{Either, select};
use penstock_coordinator::group::{Request, Response};
use penstock_protocol::Head;

use super::client::{GroupClient, unexpected_response};
use crate::api::codec::encode;
use crate::connection::Connection;
use crate::connection::{Closing, MemoryPermit, Reply};
use crate::env::Env;
use crate::failure::Failure;

pub(in crate::api) async fn handle<E: Env>(
    client: &GroupClient<'_, E>,
    head: &Head,
    request: Request,
    memory_permit: &MemoryPermit,
) -> Result<Reply<E::File>, Closing> {
    // JoinGroup and SyncGroup wait for other members. One that exceeded the memory budget gets a
    // retriable error at once instead, so that it releases its buffer.
    let response = if !matches!(request, Request::Join(_) | Request::Sync(_)) {
        client.ask(request).await
    } else if memory_permit.has_reserve() {
        request.failure(head.version, Failure::CoordinatorLoading.code())
    } else {
        match select(
            pin!(client.ask(request)),
            pin!(client.caller.connection.hung_up()),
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
        _ => unexpected_response(),
    })
}
