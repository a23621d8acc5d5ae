//! Asks a question of many partitions, with one letter to each shard that owns any.

use std::rc::Rc;

use penstock_metadata::PartitionId;

use super::Partition;
use crate::context::Context;
use crate::failure::Failure;
use crate::mailbox::ShardId;

/// A partition, where it is, and what is asked of it.
pub(super) type Question<Q> = Result<((ShardId, PartitionId), Q), Failure>;

/// Gives an answer for each question, in order. A question that is a failure is its own answer.
pub(super) async fn ask<Q, A, F>(
    context: &Context,
    questions: impl Iterator<Item = Question<Q>>,
    answer: fn(Rc<Partition>, Q) -> F,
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
    for (place, question) in questions.enumerate() {
        match question {
            Ok(((shard, id), question)) => by_shard[shard.0].push((place, id, question)),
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
            for (place, id, question) in asked {
                answers.push((
                    place,
                    async { answer(owner.partitions.get(id)?, question).await }.await,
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
