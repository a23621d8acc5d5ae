//! Asks another broker for high watermarks, with one message each way however many there are.
//!
//! A group's coordinator has the committed offsets, but often no replica of the partitions that
//! the group reads, so it needs this to work out the lag. Either message may be lost.

use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::join_all;
use penstock_metadata::{NodeId, PartitionId};
use rustc_hash::FxHashMap;

use super::shard::Context;
use super::watermark_requests::{WatermarkRequests, Watermarks};
use crate::env::{Env, Transport};
use crate::mailbox::ShardId;
use crate::peer_message::{Caller, PeerMessage};

impl<E: Env> Context<E> {
    /// The high watermarks of those `partitions` that the broker `leader` leads, or none if it
    /// doesn't answer in time.
    pub async fn request_watermarks(
        &self,
        leader: NodeId,
        partitions: Vec<PartitionId>,
        timeout: Duration,
    ) -> Watermarks {
        let WatermarkRequests { last_serial, open } = &self.watermark_requests;
        last_serial.update(|last| last + 1);
        let from = Caller {
            node: self.node.id,
            broker_epoch: self.node.epoch,
            shard: self.shard_sender.here.0,
            serial: last_serial.get(),
        };
        let (answer, answered) = oneshot::channel();
        open.borrow_mut().insert(from.serial, answer);
        self.transport()
            .send_peer_message(leader, PeerMessage::WatermarksRequest(from, partitions));
        let found = self.env().timeout(timeout, answered).await;
        open.borrow_mut().remove(&from.serial);
        found.and_then(Result::ok).unwrap_or_default()
    }

    pub(super) fn answer_watermark_request(&self, from: Caller, partitions: &[PartitionId]) {
        let view = self.view();
        let mut by_shard = FxHashMap::<_, Vec<_>>::default();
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
        let found = join_all(by_shard.into_iter().map(ask));
        let transport = self.transport().clone();
        self.env().spawn(async move {
            transport.send_peer_message(
                from.node,
                PeerMessage::WatermarksResponse(from, found.await.concat()),
            );
        });
    }

    pub(super) fn receive_watermarks(&self, to: Caller, found: Watermarks) {
        if (to.node, to.broker_epoch) == (self.node.id, self.node.epoch)
            && let Some(shard) = self.shard_sender.mailboxes.shards().nth(to.shard)
        {
            self.shard_sender.send(shard, move |there| {
                let answer = there
                    .watermark_requests
                    .open
                    .borrow_mut()
                    .remove(&to.serial);
                let _ = answer.map(|answer| answer.send(found));
            });
        }
    }
}
