//! Gathers a fetch's reads from the shards that own its partitions.
//!
//! A fetch that has too little waits on all its owners at once. The first whose high watermark
//! moves answers with a fresh read, so new records reach the connection's shard in one message.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select, select_all};
use penstock_auth::Resource;
use penstock_engine::{Offset, ReadLimit};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Image, PartitionId};

use super::racks::{Redirects, Source};
use super::read::{self, Outcome, PartitionData, PartitionRead};
use super::session::{Entries, TopicKey};
use crate::api::caller::Caller;
use crate::connection::Connection;
use crate::context::Context;
use crate::env::Env;
use crate::mailbox::ShardId;

/// The partitions of a fetch that one shard owns.
struct ShardReads {
    shard: ShardId,
    /// The index of each of `wants` among the fetch's entries, in ascending order.
    entry_indexes: Vec<usize>,
    wants: Vec<PartitionRead>,
}

/// The reads of one fetch, by the order of its entries.
pub(super) struct FetchReads<'a, E: Env> {
    context: &'a Context<E>,
    max_bytes: u32,
    owners: Vec<ShardReads>,
    outcomes: Vec<Outcome<E::File>>,
}

impl<'a, E: Env> FetchReads<'a, E> {
    pub fn new(
        caller: &Caller<'a, E>,
        entries: &Entries,
        max_bytes: u32,
        committed: bool,
        source: impl Fn(&Image, PartitionId, Offset) -> Source,
    ) -> FetchReads<'a, E> {
        let context = caller.context;
        let view = context.view();
        let shards = context.shard_sender.mailboxes.shards();
        let mut owners: Vec<_> = shards
            .map(|shard| ShardReads {
                shard,
                entry_indexes: Vec::new(),
                wants: Vec::new(),
            })
            .collect();
        let mut outcomes = Vec::with_capacity(entries.len());
        for (entry_index, ((topic, index), entry)) in entries.iter().enumerate() {
            let route = match topic {
                TopicKey::Name(name) => caller.route(Operation::Read, &view, name),
                TopicKey::Id(id) => view.route_by_id(*id).and_then(|route| {
                    let allowed =
                        caller.require(Operation::Read, Resource::topic(&route.topic.name));
                    allowed.map(|()| route)
                }),
            };
            outcomes.push(
                route
                    .and_then(|route| route.locate(*index))
                    .map(|(owner, id)| {
                        let reads = &mut owners[owner.0];
                        reads.entry_indexes.push(entry_index);
                        reads.wants.push(PartitionRead {
                            id,
                            position: entry.position,
                            committed,
                            source: source(&view.image, id, entry.position.offset),
                        });
                        PartitionData::default()
                    }),
            );
        }
        owners.retain(|owner| !owner.entry_indexes.is_empty());
        FetchReads {
            context,
            max_bytes,
            owners,
            outcomes,
        }
    }

    pub async fn read(&mut self) {
        let max_bytes = self.max_bytes;
        let ask = |ShardReads { shard, wants, .. }: &ShardReads| {
            let wants = wants.clone();
            self.context
                .call(*shard, move |owner| read::now(owner, wants, max_bytes))
        };
        for (owner, call) in self
            .owners
            .iter()
            .map(ask)
            .collect::<Vec<_>>()
            .into_iter()
            .enumerate()
        {
            self.merge(owner, call.await);
        }
    }

    pub fn record_redirects(&self, redirects: &mut Redirects) {
        for (entry_index, want) in self
            .owners
            .iter()
            .flat_map(|owner| owner.entry_indexes.iter().zip(&owner.wants))
        {
            if self.outcomes[*entry_index]
                .as_ref()
                .is_ok_and(|found| found.redirect.is_some())
            {
                redirects.record(&self.context.view().image, want.id, want.position.offset);
            }
        }
    }

    /// Waits for a new read from any owner. Gives false if the time is up or the client has gone.
    pub async fn wait(&mut self, connection: &E::Connection, deadline: Duration) -> bool {
        let context = self.context;
        let time_left = deadline.saturating_sub(context.env().now());
        if time_left.is_zero() {
            return false;
        }
        let max_bytes = self.max_bytes;
        let wait = self.context.next_wait_id();
        let ask = |reads: &ShardReads| {
            let seen = |entry_index: &usize| {
                self.outcomes[*entry_index]
                    .as_ref()
                    .map_or(Offset(-1), |found| found.high_watermark)
            };
            let wants = reads.wants.clone();
            let seen = reads.entry_indexes.iter().map(seen).collect::<Vec<_>>();
            context.call(reads.shard, move |owner| {
                read::on_change(owner, wait, wants, &seen, max_bytes)
            })
        };
        let news = select_all(self.owners.iter().map(ask));
        let time_up = pin!(context.env().sleep(time_left));
        let hung_up = pin!(connection.hung_up());
        let first = match select(news, select(time_up, hung_up)).await {
            Either::Left(((outcomes, owner, _), _)) => Some((owner, outcomes)),
            Either::Right(_) => None,
        };
        for (owner, ShardReads { shard, .. }) in self.owners.iter().enumerate() {
            if first
                .as_ref()
                .is_none_or(|(answered, _)| owner != *answered)
            {
                context
                    .shard_sender
                    .send(*shard, move |owner| read::cancel(owner, wait));
            }
        }
        first
            .map(|(owner, outcomes)| self.merge(owner, outcomes))
            .is_some()
    }

    /// Applies the limits over all owners, in the entries' order. Only the first records of a
    /// reply may exceed one, so that a consumer always gets past a large batch.
    pub async fn fit(mut self, entries: &Entries) -> Vec<Outcome<E::File>> {
        let mut total = 0u32;
        let mut has_reread = false;
        for (entry_index, entry) in entries.values().enumerate() {
            let length =
                |outcome: &Outcome<E::File>| outcome.as_ref().map_or(0, PartitionData::length);
            let room = entry
                .position
                .max_bytes
                .min(self.max_bytes.saturating_sub(total));
            if total > 0 && length(&self.outcomes[entry_index]) > room {
                // The first partition that doesn't fit is read again with a lower limit, to fill
                // the reply. Any others wait for the next fetch.
                if !std::mem::replace(&mut has_reread, true) {
                    self.outcomes[entry_index] = self.reread(entry_index, room).await;
                } else if let Ok(found) = &mut self.outcomes[entry_index] {
                    found.records = None;
                    found.aborted = Vec::new();
                }
            }
            total += length(&self.outcomes[entry_index]);
        }
        self.outcomes
    }

    async fn reread(&self, entry_index: usize, max_bytes: u32) -> Outcome<E::File> {
        let mut owners = self.owners.iter();
        let owned = owners.find_map(|reads| {
            let at = reads.entry_indexes.binary_search(&entry_index).ok()?;
            Some((reads.shard, reads.wants[at]))
        });
        let (shard, want) = owned.expect("records came from an owner");
        let limit = ReadLimit::Strict(max_bytes);
        self.context
            .call(shard, move |owner| async move {
                read::one(&owner, want, limit).await
            })
            .await
    }

    fn merge(&mut self, owner: usize, outcomes: Vec<Outcome<E::File>>) {
        for (entry_index, outcome) in self.owners[owner].entry_indexes.iter().zip(outcomes) {
            self.outcomes[*entry_index] = outcome;
        }
    }

    /// Whether to reply now. Waiting is pointless after a failure or a redirect, or when the size
    /// limits left out records that are there.
    pub fn is_enough(&self, min_bytes: usize) -> bool {
        let mut bytes = 0;
        for outcome in &self.outcomes {
            match outcome {
                Ok(found) if !found.more && found.redirect.is_none() => {
                    bytes += found.length() as usize
                }
                _ => return true,
            }
        }
        bytes >= min_bytes || self.outcomes.is_empty()
    }
}
