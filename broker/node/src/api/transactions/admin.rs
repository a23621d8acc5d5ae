//! ListTransactions and DescribeTransactions. An id that is named twice is answered once.

use indexmap::IndexSet;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, ListTransactionsRequest,
    ListTransactionsResponse,
};
use penstock_auth::Resource;
use penstock_coordinator::transaction::{Filter, Request, Response};
use penstock_metadata::acl::Operation;

use super::coordinator::{ask, ask_at, unexpected_response};
use crate::api::caller::Caller;
use crate::env::Env;
use crate::failure::Failure;

pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let context = caller.context;
    let mut states = Vec::new();
    for id in IndexSet::<_>::from_iter(request.transactional_ids) {
        let response = match caller.require(Operation::Describe, Resource::transactional_id(&id)) {
            Ok(()) if id.is_empty() => Response::Failed(Code::InvalidRequest.code()),
            Ok(()) => ask(context, &id, Request::Describe(id.as_str().into())).await,
            Err(denial) => Response::Failed(denial.code()),
        };
        let mut state = match response {
            Response::Described(state) => state,
            Response::Failed(code) => TransactionState::default().with_error_code(code),
            _ => unexpected_response(),
        };
        state.topics.retain(|it| caller.sees(&it.topic));
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

/// The ids of every coordinator on this broker.
pub(in crate::api) async fn list<E: Env>(
    caller: &Caller<'_, E>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let context = caller.context;
    let failed = |code| ListTransactionsResponse::default().with_error_code(code);
    let Some(filter) = Filter::new(&request) else {
        return failed(Code::InvalidRegularExpression.code());
    };
    let mut states = Vec::new();
    for shard in context.shard_sender.mailboxes.shards() {
        let led = context.call(shard, async |owner| {
            owner.coordinators.transactions.partitions()
        });
        for id in led.await {
            match ask_at(context, shard, id, Request::List(filter.clone())).await {
                Response::Listed(some) => states.extend(some),
                // Ids that have just moved away are another broker's to list.
                Response::Failed(code) if code == Failure::NotCoordinator.code() => {}
                Response::Failed(code) => return failed(code),
                _ => unexpected_response(),
            }
        }
    }
    states.retain(|it| {
        caller.may(
            Operation::Describe,
            Resource::transactional_id(&it.transactional_id),
        )
    });
    let mut unknown = request.state_filters;
    unknown.retain(|name| !Filter::knows_state(name));
    ListTransactionsResponse::default()
        .with_unknown_state_filters(unknown)
        .with_transaction_states(states)
}
