//! Takes each metadata image to the shards, on a thread of its own.
//!
//! It goes in steps, each finished on every shard before the next begins:
//!
//! 1. Deleted and removed replicas give up their folders, whose names a new topic may need.
//! 2. Owners take on their new partitions, so that no request is routed to one in vain.
//! 3. Requests are routed by the new image.
//! 4. Requests that made the changes are answered, so that whatever follows them sees the changes.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::{io, thread};

use penstock_data_dir::subfolders;
use penstock_metadata::Image;
use penstock_node::context::{Context, Node};
use penstock_node::mailbox::{Mailboxes, ShardId};
use penstock_node::view::View;

use crate::broadcast::{on_every_shard, on_shards};

/// An image to publish, or `None` to stop.
pub(super) type Message = Option<Arc<Image>>;

pub(super) struct Publisher {
    node: Arc<Node>,
    mailboxes: Mailboxes<Context>,
    view: Arc<View>,
}

/// Dropping this waits for the images already sent to be published.
pub(super) struct Running {
    images: Sender<Message>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.images.send(None);
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

impl Publisher {
    pub fn new(node: Arc<Node>, mailboxes: Mailboxes<Context>) -> Publisher {
        Publisher {
            node,
            mailboxes,
            view: Arc::default(),
        }
    }

    /// Publishes `first`, which must have this broker's registration, and then the images in
    /// `inbox` in the background.
    pub fn start(
        mut self,
        first: Arc<Image>,
        images: Sender<Message>,
        inbox: Receiver<Message>,
    ) -> io::Result<Running> {
        self.sweep(first.clone())?;
        self.publish(first);
        let run = move || {
            while let Ok(Some(mut image)) = inbox.recv() {
                // Each image is a whole snapshot, so only the newest of a backlog is published.
                for later in inbox.try_iter() {
                    let Some(later) = later else {
                        return self.publish(image);
                    };
                    image = later;
                }
                self.publish(image);
            }
        };
        let thread = thread::Builder::new().name("publisher".into()).spawn(run)?;
        Ok(Running {
            images,
            thread: Some(thread),
        })
    }

    /// Has the first shard clear away the folders that belong to no replica in `image`.
    fn sweep(&self, image: Arc<Image>) -> io::Result<()> {
        let listings = self
            .node
            .log_dirs
            .present
            .iter()
            .map(|path| subfolders(path));
        let listings = listings.collect::<io::Result<Vec<_>>>()?;
        on_shards(&self.mailboxes, [ShardId(0)], async move |context| {
            context.partitions.sweep(listings, image).await
        });
        Ok(())
    }

    fn publish(&mut self, image: Arc<Image>) {
        let version = image.version;
        let id = self.node.id;
        let epoch = image.brokers.get(&id).map(|broker| broker.epoch);
        if epoch != Some(self.node.epoch) {
            match epoch {
                Some(_) => tracing::error!("stopping: another process has registered as node {id}"),
                None => tracing::error!("stopping: broker {id} has been unregistered"),
            }
            std::process::exit(1);
        }
        self.node.set_publishing(true);
        if self.view.loses_replicas(id, &image) {
            let image = image.clone();
            on_every_shard(&self.mailboxes, async move |context| {
                context.partitions.delete_missing(&image).await
            });
        }
        self.view = Arc::new(self.view.advance(
            image,
            &self.node.config,
            self.mailboxes.shards().len(),
        ));

        let view = self.view.clone();
        on_every_shard(&self.mailboxes, async move |context| {
            context.links.update(view.image.clone());
            context
                .partitions
                .adopt(context.shard_sender.here, &view, &context.view());
            context
                .coordinators
                .update(&context.partitions, &view.image);
        });
        let view = self.view.clone();
        on_every_shard(&self.mailboxes, async move |context| context.set_view(view));
        self.node.set_publishing(false);
        for shard in self.mailboxes.shards() {
            self.mailboxes
                .send(shard, move |context| context.mark_published(version));
        }
    }
}
