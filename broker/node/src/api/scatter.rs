//! Runs a query on many partitions, with one message to each shard that owns any.

use std::rc::Rc;

use penstock_metadata::PartitionId;

use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::partition::Replica;

/// A partition, where it is, and what is asked of it.
pub(super) type Query<Q> = Result<((ShardId, PartitionId), Q), Failure>;

/// Gives an answer for each query, in order. A query that is a failure is its own answer.
pub(super) async fn ask<E: Env, Q, A, F>(
    context: &Context<E>,
    queries: impl Iterator<Item = Query<Q>>,
    answer: fn(Rc<Replica<E>>, Q) -> F,
) -> Vec<Result<A, Failure>>
where
    Q: Send + 'static,
    A: Send + 'static,
    F: Future<Output = Result<A, Failure>> + 'static,
{
    let mut by_shard: Vec<Vec<_>> = context
        .shard_sender
        .mailboxes
        .shards()
        .map(|_| Vec::new())
        .collect();
    let mut answers = Vec::new();
    for (place, query) in queries.enumerate() {
        match query {
            Ok(((shard, id), query)) => by_shard[shard.0].push((place, id, query)),
            Err(failure) => answers.push((place, Err(failure))),
        }
    }

    let involved = context
        .shard_sender
        .mailboxes
        .shards()
        .zip(by_shard)
        .filter(|(_, asked)| !asked.is_empty());
    let call = |(shard, asked): (ShardId, Vec<_>)| {
        context.call(shard, move |owner| async move {
            let mut answers = Vec::with_capacity(asked.len());
            for (place, id, query) in asked {
                answers.push((
                    place,
                    async { answer(owner.partitions.get(id)?, query).await }.await,
                ));
            }
            answers
        })
    };
    for call in involved.map(call).collect::<Vec<_>>() {
        answers.extend(call.await);
    }
    answers.sort_unstable_by_key(|(place, _)| *place);
    answers.into_iter().map(|(_, answer)| answer).collect()
}
