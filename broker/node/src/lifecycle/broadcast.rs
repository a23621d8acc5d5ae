//! Runs work on the shards from a thread that isn't one, and waits for it.

use std::rc::Rc;

use futures_channel::oneshot;

use crate::context::Context;
use crate::env::Env;
use crate::mailbox::{Mailboxes, ShardId};

/// Runs `work` on all shards at once, and gives the results in the shards' order.
pub async fn on_every_shard<E: Env, T: Send + 'static>(
    mailboxes: &Mailboxes<Context<E>>,
    work: impl AsyncFnOnce(Rc<Context<E>>) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let start = |shard| on_shard(mailboxes, shard, work.clone());
    let mut results = Vec::new();
    for result in Vec::from_iter(mailboxes.shards().map(start)) {
        results.extend(result.await);
    }
    results
}

/// Starts `work` on a shard. Its result is cancelled only if the shard ends first.
pub(super) fn on_shard<E: Env, T: Send + 'static>(
    mailboxes: &Mailboxes<Context<E>>,
    shard: ShardId,
    work: impl AsyncFnOnce(Rc<Context<E>>) -> T + Send + 'static,
) -> oneshot::Receiver<T> {
    let (done, result) = oneshot::channel();
    mailboxes.send(shard, move |context| {
        let there = context.clone();
        (context.env()).spawn(async move { drop(done.send(work(there).await)) });
    });
    result
}
