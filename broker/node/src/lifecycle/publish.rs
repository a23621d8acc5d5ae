//! Takes each metadata image to the shards, on a thread of its own.
//!
//! It goes in steps, each finished on every shard before the next begins:
//!
//! 1. Deleted and removed replicas give up their folders, whose names a new topic may need.
//! 2. Owners take on their new partitions, so that no request is routed to one in vain.
//! 3. Requests are routed by the new image.
//! 4. Requests that made the changes are answered, so that whatever follows them sees the changes.

use std::io;
use std::sync::Arc;

use futures_channel::oneshot;
use futures_util::StreamExt;
use futures_util::future::{Either, select};
use penstock_metadata::Image;

use super::broadcast::{on_every_shard, on_shard};
use super::error::StartError;
use super::register::{Images, newest};
use crate::context::{Context, Node};
use crate::env::{Env, ThreadRole, Transport};
use crate::mailbox::{Mailboxes, ShardId};
use crate::view::View;

pub(super) struct Publisher<E: Env> {
    node: Arc<Node<E>>,
    mailboxes: Mailboxes<Context<E>>,
    view: Arc<View>,
}

pub(super) struct RunningPublisher<E: Env> {
    /// Dropped to ask for a stop.
    stop: oneshot::Sender<()>,
    /// Cancelled once the publisher has stopped.
    stopped: oneshot::Receiver<()>,
    _thread: E::Thread,
}

impl<E: Env> RunningPublisher<E> {
    /// Waits until the images that have arrived are published.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }
}

impl<E: Env> Publisher<E> {
    pub fn new(node: Arc<Node<E>>, mailboxes: Mailboxes<Context<E>>) -> Publisher<E> {
        Publisher {
            node,
            mailboxes,
            view: Arc::default(),
        }
    }

    /// Publishes `first`, which must have this broker's registration, and then `images` in the
    /// background.
    pub async fn start(
        mut self,
        first: Arc<Image>,
        images: Images,
    ) -> Result<RunningPublisher<E>, StartError> {
        self.sweep(first.clone())
            .await
            .map_err(StartError::Folders)?;
        let env = self.node.env.clone();
        let (report, started) = oneshot::channel();
        let (stop, must_stop) = oneshot::channel();
        let (running, stopped) = oneshot::channel::<()>();
        // The thread needs file descriptors, so it starts before the partitions open their files.
        let thread = env.start_thread(ThreadRole::Publisher, async move || {
            self.publish(first).await;
            let _ = report.send(());
            self.run(images, must_stop).await;
            drop(running);
        });
        let thread = thread.map_err(StartError::Publisher)?;
        let _ = started.await;
        Ok(RunningPublisher {
            stop,
            stopped,
            _thread: thread,
        })
    }

    async fn run(&mut self, mut images: Images, mut must_stop: oneshot::Receiver<()>) {
        while let Either::Left((Some(image), _)) = select(images.next(), &mut must_stop).await {
            // Each image is a whole snapshot, so only the newest of a backlog is published.
            self.publish(newest(image, &mut images)).await;
            // Images that keep coming must not put a stop off for ever.
            if must_stop.try_recv().is_err() {
                images.close();
            }
        }
    }

    /// Has the first shard clear away the folders that belong to no replica in `image`.
    async fn sweep(&self, image: Arc<Image>) -> io::Result<()> {
        let roots = self.node.log_dirs.present.iter();
        let listings = roots.map(|root| self.node.env.subfolders(root));
        let listings = listings.collect::<io::Result<Vec<_>>>()?;
        let swept = on_shard(&self.mailboxes, ShardId(0), async move |context| {
            context.partitions.sweep(listings, image).await
        });
        swept.await.map_err(io::Error::other)
    }

    async fn publish(&mut self, image: Arc<Image>) {
        let version = image.version;
        let id = self.node.id;
        let epoch = image.brokers.get(&id).map(|broker| broker.epoch);
        if epoch != Some(self.node.epoch) {
            match epoch {
                Some(_) => tracing::error!("stopping: another process has registered as node {id}"),
                None => tracing::error!("stopping: broker {id} has been unregistered"),
            }
            self.node.env.exit();
        }
        self.node.set_publishing(true);
        if self.view.loses_replicas(id, &image) {
            let image = image.clone();
            on_every_shard(&self.mailboxes, async move |context| {
                context.partitions.delete_missing(&image).await
            })
            .await;
        }
        let shards = self.mailboxes.shards().len();
        self.view = Arc::new(self.view.advance(image, &self.node.config, shards));

        let view = self.view.clone();
        on_every_shard(&self.mailboxes, async move |context| {
            let partitions = &context.partitions;
            context.transport().update(view.image.clone());
            partitions.adopt(context.shard_sender.here, &view, &context.view());
            context.coordinators.update(partitions, &view.image);
        })
        .await;
        let view = self.view.clone();
        on_every_shard(&self.mailboxes, async move |context| context.set_view(view)).await;
        self.node.set_publishing(false);
        for shard in self.mailboxes.shards() {
            self.mailboxes
                .send(shard, move |context| context.mark_published(version));
        }
    }
}
