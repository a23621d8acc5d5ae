//! Allocates producer ids. Each shard hands them out from a block of its own.

use penstock_metadata::{Command, Outcome};

use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;

/// An unused producer id. The shard gets a new block from the quorum when its own runs out.
pub(super) async fn next_producer_id<E: Env>(context: &Context<E>) -> Result<i64, Failure> {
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
