//! InitProducerId, for idempotent producers. Each shard hands out ids from a block of its own.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::context::Context;
use crate::failure::Failure;
use crate::metadata::{Command, Outcome};

pub(super) async fn handle(
    context: &Context,
    request: &InitProducerIdRequest,
) -> InitProducerIdResponse {
    let id = if request.transactional_id.is_some() {
        Err(Failure::Transactional)
    } else if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        Err(Failure::InvalidRequest(
            "a producer id and its epoch come together".into(),
        ))
    } else {
        next_id(context).await
    };
    let response = InitProducerIdResponse::default();
    match id {
        Ok(id) => response
            .with_producer_id(ProducerId(id))
            .with_producer_epoch(0),
        Err(failure) => response
            .with_error_code(failure.code())
            .with_producer_epoch(-1),
    }
}

async fn next_id(context: &Context) -> Result<i64, Failure> {
    loop {
        if let Some(id) = context.producer_ids.borrow_mut().next() {
            return Ok(id);
        }
        match context.commit(Command::AllocateProducerIds).await {
            Ok(Outcome::ProducerIds(block)) => drop(context.producer_ids.replace(block)),
            _ => return Err(Failure::NoProducerIds),
        }
    }
}
