//! Asks another broker for high watermarks, with one note each way however many there are.
//!
//! A group's coordinator has its offsets, and often no replica of what it reads. This is how it
//! learns the group's lag. Either note may be lost.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::join_all;
use penstock_engine::Offset;
use penstock_metadata::{NodeId, PartitionId};
use rustc_hash::FxHashMap;

use super::Context;
use crate::coordinator::{Caller, PeerMessage};
use crate::mailbox::ShardId;

type Watermarks = Vec<(PartitionId, Offset)>;

/// A shard's inquiries that wait for their answers.
#[derive(Default)]
pub(super) struct Inquiries {
    last_serial: Cell<u64>,
    open: RefCell<BTreeMap<u64, oneshot::Sender<Watermarks>>>,
}

impl Context {
    /// Those of `partitions` that the broker `leader` serves, or none if it takes too long.
    pub async fn inquire(
        &self,
        leader: NodeId,
        partitions: Vec<PartitionId>,
        patience: Duration,
    ) -> Watermarks {
        let Inquiries { last_serial, open } = &self.inquiries;
        last_serial.update(|last| last + 1);
        let from = Caller {
            node: self.node.id,
            broker_epoch: self.node.epoch,
            shard: self.shard_sender.here.0,
            serial: last_serial.get(),
        };
        let (answer, answered) = oneshot::channel();
        open.borrow_mut().insert(from.serial, answer);
        (self.links).send_note(leader, &PeerMessage::Inquiry(from, partitions));
        let found = compio::time::timeout(patience, answered).await;
        open.borrow_mut().remove(&from.serial);
        found.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub(super) fn answer_inquiry(&self, from: Caller, partitions: &[PartitionId]) {
        let (view, mut by_shard) = (self.view(), FxHashMap::<_, Vec<_>>::default());
        for id in partitions {
            if let Ok((owner, id)) = (view.route_by_id(id.topic)).and_then(|it| it.locate(id.index))
            {
                by_shard.entry(owner).or_default().push(id);
            }
        }
        let ask = |(shard, ids): (ShardId, Vec<PartitionId>)| {
            self.call(shard, async move |there| {
                let find = |id| Some((id, there.partitions.get(id).ok()?.led_watermark()?));
                Vec::from_iter(ids.into_iter().filter_map(find))
            })
        };
        let (found, links) = (join_all(by_shard.into_iter().map(ask)), self.links.clone());
        self.partitions.env.spawn(async move {
            links.send_note(
                from.node,
                &PeerMessage::Watermarks(from, found.await.concat()),
            );
        });
    }

    pub(super) fn take_watermarks(&self, to: Caller, found: Watermarks) {
        if (to.node, to.broker_epoch) == (self.node.id, self.node.epoch)
            && let Some(shard) = self.shard_sender.mailboxes.shards().nth(to.shard)
        {
            self.shard_sender.send(shard, move |there| {
                let answer = there.inquiries.open.borrow_mut().remove(&to.serial);
                let _ = answer.map(|answer| answer.send(found));
            });
        }
    }
}
