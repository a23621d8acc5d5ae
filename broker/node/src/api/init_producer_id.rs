//! InitProducerId.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use penstock_auth::Resource;
use penstock_coordinator::state_machine::Producer;
use penstock_coordinator::transaction::Action;
use penstock_metadata::acl::Operation;

use super::caller::Caller;
use super::producer_ids::next_producer_id;
use super::transactions::coordinator::act;
use crate::env::Env;
use crate::failure::Failure;

const FIRST_FENCED_VERSION: i16 = 4;

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let version = caller.version;
    let response = InitProducerIdResponse::default();
    match init(caller, version, &request).await {
        Ok(Producer { id, epoch }) => response
            .with_producer_id(ProducerId(id))
            .with_producer_epoch(epoch),
        Err(code) => response.with_error_code(code).with_producer_epoch(-1),
    }
}

async fn init<E: Env>(
    caller: &Caller<'_, E>,
    version: i16,
    request: &InitProducerIdRequest,
) -> Result<Producer, i16> {
    let context = caller.context;
    let allowed = match &request.transactional_id {
        Some(id) => caller.require(Operation::Write, Resource::transactional_id(id)),
        None => caller.require_idempotence(),
    };
    allowed.map_err(|failure| failure.code())?;
    let resuming = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => {
            let cause = "a producer id and its epoch come together";
            return Err(Failure::InvalidRequest(cause.into()).code());
        }
        (id, epoch) => Some(Producer { id, epoch }),
    };
    let id = next_producer_id(context)
        .await
        .map_err(|failure| failure.code())?;
    let Some(transactional_id) = &request.transactional_id else {
        return Ok(Producer { id, epoch: 0 });
    };
    let action = Action::Init {
        timeout_ms: request.transaction_timeout_ms,
        resuming,
        spare_id: id,
    };
    act(
        context,
        transactional_id,
        action,
        version >= FIRST_FENCED_VERSION,
    )
    .await
}
