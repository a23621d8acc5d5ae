//! Fetch. Each owning shard finds its partitions' records, and the connection's shard sends them.
//!
//! A fetch that has too little waits on all its owners at once. The first whose high watermark
//! moves answers with a fresh read, so new records reach the connection's shard in one message.

mod encode;
mod racks;
mod read;
mod session;

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select, select_all};
use kafka_protocol::messages::FetchRequest;
use penstock_auth::Resource;
use penstock_engine::{Offset, ReadLimit};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Image, PartitionId};
use penstock_protocol::Head;

use self::racks::{Redirects, Source};
use self::read::{Outcome, PartitionData, PartitionRead};
use self::session::{Entries, Session, TopicKey};
use super::caller::Caller;
use super::codec::check_names;
use super::throttle::ThrottleDelay;
use crate::connection::{Closing, Connection, MemoryPermit, Reply};
use crate::context::Context;
use crate::env::Env;
use crate::mailbox::ShardId;

/// A waiting fetch keeps this much of the budget for each partition, unless a session covers them.
const BYTES_PER_PARTITION: usize = 16;
const READ_COMMITTED: i8 = 1;

/// What a connection remembers from one fetch to the next.
#[derive(Default)]
pub(super) struct FetchState {
    session: Option<Session>,
    redirects: Redirects,
}

pub(super) fn check(request: &FetchRequest) -> Result<(), Closing> {
    let fetched = request.topics.iter().map(|topic| &topic.topic);
    let forgotten = request.forgotten_topics_data.iter();
    check_names(fetched.chain(forgotten.map(|topic| &topic.topic)))
}

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    throttle_delay: &mut ThrottleDelay,
    state: &mut FetchState,
    head: &Head,
    request: FetchRequest,
    mut memory_permit: MemoryPermit,
) -> Reply<E::File> {
    let FetchState { session, redirects } = state;
    let context = caller.context;
    let connection = caller.connection;
    let config = context.config();
    let most_bytes = config.fetch_max_bytes.min(throttle_delay.max_bytes());
    let max_wait =
        Duration::from_millis(request.max_wait_ms.max(0) as u64).min(config.connections_max_idle);
    let max_bytes = (request.max_bytes.max(0) as usize).min(most_bytes) as u32;
    let min_bytes = (request.min_bytes.max(0) as usize).min(most_bytes);
    let committed = request.isolation_level == READ_COMMITTED;
    // A copy, since a slice would keep the request's buffer for as long as the fetch waits.
    let rack = match config.selects_by_rack {
        true => request.rack_id.to_string(),
        false => String::new(),
    };
    let mut fetch = match session::begin(session, &context.node, head.version, request) {
        Ok(fetch) => fetch,
        Err(failure) => return encode::failure(head, &failure),
    };
    // A fetch that exceeded the memory budget replies at once, so that it releases its buffer.
    let max_wait = if memory_permit.has_reserve() {
        Duration::ZERO
    } else {
        max_wait
    };
    memory_permit.shrink_to(if fetch.has_session() {
        0
    } else {
        fetch.entries.len() * BYTES_PER_PARTITION
    });

    let source =
        |image: &Image, id, offset| redirects.source(image, context.node.id, &rack, id, offset);
    let mut reads = FetchReads::new(caller, &fetch.entries, max_bytes, committed, source);
    drop(rack);
    reads.read().await;
    reads.record_redirects(redirects);
    let deadline = context.env().now() + max_wait;
    while !reads.is_enough(min_bytes) && reads.wait(connection, deadline).await {}

    let outcomes = reads.fit(&fetch.entries).await;
    let bytes = outcomes
        .iter()
        .flatten()
        .map(|found| found.length() as usize);
    let throttle_ms = throttle_delay.record(context, bytes.sum());
    let reply = encode::response(head, throttle_ms, &fetch, &outcomes, committed);
    fetch.record_reply(&outcomes);
    *session = fetch.finish().or(session.take());
    reply
}

/// The partitions of a fetch that one shard owns.
struct ShardReads {
    shard: ShardId,
    /// The index of each of `wants` among the fetch's entries, in ascending order.
    entry_indexes: Vec<usize>,
    wants: Vec<PartitionRead>,
}

/// The reads of one fetch, by the order of its entries.
struct FetchReads<'a, E: Env> {
    context: &'a Context<E>,
    max_bytes: u32,
    owners: Vec<ShardReads>,
    outcomes: Vec<Outcome<E::File>>,
}

impl<'a, E: Env> FetchReads<'a, E> {
    fn new(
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

    async fn read(&mut self) {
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

    fn record_redirects(&self, redirects: &mut Redirects) {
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
    async fn wait(&mut self, connection: &E::Connection, deadline: Duration) -> bool {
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
    async fn fit(mut self, entries: &Entries) -> Vec<Outcome<E::File>> {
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
    fn is_enough(&self, min_bytes: usize) -> bool {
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
