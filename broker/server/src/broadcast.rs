//! Runs work on the shards from a thread that isn't one, and waits for it.

use std::rc::Rc;
use std::sync::mpsc::channel;

use penstock_node::context::Context;
use penstock_node::mailbox::{Mailboxes, ShardId};

/// Runs `work` on every shard, and blocks until all have finished.
pub(super) fn on_every_shard<T: Send + 'static>(
    mailboxes: &Mailboxes<Context>,
    work: impl AsyncFnOnce(Rc<Context>) -> T + Clone + Send + 'static,
) -> Vec<T> {
    on_shards(mailboxes, mailboxes.shards(), work)
}

/// Runs `work` on each of `shards`, and gives the results in the order in which they finish.
pub(super) fn on_shards<T: Send + 'static>(
    mailboxes: &Mailboxes<Context>,
    shards: impl IntoIterator<Item = ShardId>,
    work: impl AsyncFnOnce(Rc<Context>) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let (done, results) = channel();
    for shard in shards {
        let work = work.clone();
        let done = done.clone();
        mailboxes.send(shard, move |context| {
            let context = context.clone();
            compio::runtime::spawn(async move { drop(done.send(work(context).await)) }).detach();
        });
    }
    drop(done);
    results.into_iter().collect()
}
