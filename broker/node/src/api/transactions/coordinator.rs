//! Takes a request to the shard of its transaction's coordinator, and brings the response back.

use kafka_protocol::ResponseError as Code;
use penstock_coordinator::state_machine::Producer;
use penstock_coordinator::transaction::{Action, Request, Response, TRANSACTIONS_TOPIC};
use penstock_metadata::PartitionId;

use crate::api::find_coordinator::locate;
use crate::context::Context;
use crate::env::Env;
use crate::mailbox::ShardId;

/// Has the coordinator carry out an action. Gives the id and epoch with which the producer
/// continues, or an error code that the request's version knows.
pub(in crate::api) async fn act<E: Env>(
    context: &Context<E>,
    id: &str,
    action: Action,
    knows_fenced: bool,
) -> Result<Producer, i16> {
    match ask(context, id, Request::Act(id.into(), action)).await {
        Response::Done { producer, .. } => Ok(producer),
        Response::Failed(code) if code == Code::ProducerFenced.code() && !knows_fenced => {
            Err(Code::InvalidProducerEpoch.code())
        }
        Response::Failed(code) => Err(code),
        _ => unexpected_response(),
    }
}

/// The code of a refused write, for a client that may not know TRANSACTION_ABORTABLE.
pub(in crate::api) fn refusal_code(code: i16, knows_abortable: bool) -> i16 {
    if code == Code::TransactionAbortable.code() && !knows_abortable {
        Code::InvalidTxnState.code()
    } else {
        code
    }
}

pub(super) async fn ask<E: Env>(context: &Context<E>, id: &str, request: Request) -> Response {
    match locate(context, TRANSACTIONS_TOPIC, id) {
        Ok((shard, partition)) => ask_at(context, shard, partition, request).await,
        Err(failure) => Response::Failed(failure.code()),
    }
}

pub(super) async fn ask_at<E: Env>(
    context: &Context<E>,
    shard: ShardId,
    id: PartitionId,
    request: Request,
) -> Response {
    let (reply_handle, response) = context.shard_sender.reply_channel();
    context.shard_sender.send(shard, move |owner| {
        let replier = owner.clone();
        let respond = Box::new(move |response| replier.shard_sender.answer(reply_handle, response));
        owner.coordinators.transactions.submit(id, request, respond);
    });
    response.await
}

pub(super) fn unexpected_response() -> ! {
    unreachable!("a coordinator answers a request with its own kind of response")
}
