//! Fetch. Each owning shard finds its partitions' records, and the connection's shard sends them.
//!
//! A fetch that has too little waits on all its owners at once. The first whose high watermark
//! moves answers with a fresh read, so new records reach the connection's shard in one letter.

mod encode;
mod racks;
mod read;
mod session;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select, select_all};
use kafka_protocol::messages::FetchRequest;
use penstock_auth::Resource;
use penstock_engine::{Offset, ReadLimit};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Image, PartitionId};
use penstock_protocol::Head;

pub(super) use self::racks::Redirects;
use self::racks::Source;
use self::read::{Found, Want};
pub(super) use self::session::Session;
use self::session::{Entries, TopicKey};
use super::{Caller, Toll};
use crate::connection::{Charge, Connection, Reply};
use crate::context::Context;
use crate::failure::Failure;
use crate::mailbox::ShardId;

/// A waiting fetch keeps this much of the budget for each partition, unless a session covers them.
const BYTES_A_PARTITION: usize = 16;
const READ_COMMITTED: i8 = 1;

type Outcome = Result<Found, Failure>;

pub(super) async fn handle(
    (caller, toll): (&Caller<'_>, &mut Toll),
    (session, redirects): (&mut Option<Session>, &mut Redirects),
    head: &Head,
    (request, mut charge): (FetchRequest, Charge),
) -> Reply {
    let (context, connection) = (caller.context, caller.connection);
    let config = context.config();
    let most_bytes = config.fetch_max_bytes.min(toll.max_bytes());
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
    let mut round = match session::begin(session, &context.node, head.version, request) {
        Ok(round) => round,
        Err(failure) => return encode::failure(head, &failure),
    };
    // The overdraft is for finishing, so a fetch that needed it doesn't wait.
    let max_wait = if charge.is_overdrawn() {
        Duration::ZERO
    } else {
        max_wait
    };
    charge.shrink_to(if round.is_remembered() {
        0
    } else {
        round.entries.len() * BYTES_A_PARTITION
    });

    let source =
        |image: &Image, id, offset| redirects.source((image, context.node.id), &rack, id, offset);
    let mut gathering = Gathering::new(caller, &round.entries, max_bytes, committed, source);
    drop(rack);
    gathering.read().await;
    gathering.note_redirects(redirects);
    let deadline = Instant::now() + max_wait;
    while !gathering.is_enough(min_bytes) && gathering.wait(connection, deadline).await {}

    let outcomes = gathering.fit(&round.entries).await;
    let bytes = outcomes
        .iter()
        .flatten()
        .map(|found| found.length() as usize);
    let throttle_ms = toll.charge(context, bytes.sum());
    let reply = encode::response((head, throttle_ms), &round, &outcomes, committed);
    round.note(&outcomes);
    *session = round.finish().or(session.take());
    reply
}

/// The reads of one fetch, by the order of its entries.
struct Gathering<'a> {
    context: &'a Context,
    max_bytes: u32,
    /// Each owner, with the places of its partitions and what is wanted of them.
    owners: Vec<(ShardId, Vec<usize>, Vec<Want>)>,
    outcomes: Vec<Outcome>,
}

impl<'a> Gathering<'a> {
    fn new(
        caller: &Caller<'a>,
        entries: &Entries,
        max_bytes: u32,
        committed: bool,
        source: impl Fn(&Image, PartitionId, Offset) -> Source,
    ) -> Gathering<'a> {
        let context = caller.context;
        let view = context.view();
        let shards = context.shard_sender.mailboxes.shards();
        let mut owners: Vec<_> = shards
            .map(|shard| (shard, Vec::new(), Vec::new()))
            .collect();
        let mut outcomes = Vec::with_capacity(entries.len());
        for (place, ((topic, index), entry)) in entries.iter().enumerate() {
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
                        let (_, places, wants) = &mut owners[owner.0];
                        places.push(place);
                        wants.push(Want {
                            id,
                            position: entry.position,
                            committed,
                            source: source(&view.image, id, entry.position.offset),
                        });
                        Found::default()
                    }),
            );
        }
        owners.retain(|(_, places, _)| !places.is_empty());
        Gathering {
            context,
            max_bytes,
            owners,
            outcomes,
        }
    }

    async fn read(&mut self) {
        let max_bytes = self.max_bytes;
        let ask = |(shard, _, wants): &(ShardId, _, Vec<Want>)| {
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

    fn note_redirects(&self, redirects: &mut Redirects) {
        for (place, want) in self
            .owners
            .iter()
            .flat_map(|(_, places, wants)| places.iter().zip(wants))
        {
            if self.outcomes[*place]
                .as_ref()
                .is_ok_and(|found| found.redirect.is_some())
            {
                redirects.note(&self.context.view().image, want.id, want.position.offset);
            }
        }
    }

    /// Waits for news from any owner. Gives false if the time is up or the client has gone.
    async fn wait(&mut self, connection: &Connection, deadline: Instant) -> bool {
        if Instant::now() >= deadline {
            return false;
        }
        let (context, max_bytes, wait) =
            (self.context, self.max_bytes, self.context.next_wait_id());
        let ask = |(shard, places, wants): &(ShardId, Vec<usize>, Vec<Want>)| {
            let seen = |place: &usize| {
                self.outcomes[*place]
                    .as_ref()
                    .map_or(Offset(-1), |found| found.high_watermark)
            };
            let (wants, seen) = (wants.clone(), places.iter().map(seen).collect::<Vec<_>>());
            context.call(*shard, move |owner| {
                read::on_change(owner, wait, wants, &seen, max_bytes)
            })
        };
        let news = select_all(self.owners.iter().map(ask));
        let (time_up, hung_up) = (
            pin!(compio::time::sleep_until(deadline)),
            pin!(connection.hung_up()),
        );
        let first = match select(news, select(time_up, hung_up)).await {
            Either::Left(((outcomes, owner, _), _)) => Some((owner, outcomes)),
            Either::Right(_) => None,
        };
        for (owner, (shard, ..)) in self.owners.iter().enumerate() {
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
    async fn fit(mut self, entries: &Entries) -> Vec<Outcome> {
        let (mut total, mut has_reread) = (0u32, false);
        for (place, entry) in entries.values().enumerate() {
            let length = |outcome: &Outcome| outcome.as_ref().map_or(0, Found::length);
            let room = entry
                .position
                .max_bytes
                .min(self.max_bytes.saturating_sub(total));
            if total > 0 && length(&self.outcomes[place]) > room {
                // One more letter fills the reply. Any others can wait for the next fetch.
                if !std::mem::replace(&mut has_reread, true) {
                    self.outcomes[place] = self.reread(place, room).await;
                } else if let Ok(found) = &mut self.outcomes[place] {
                    (found.records, found.aborted) = (None, Vec::new());
                }
            }
            total += length(&self.outcomes[place]);
        }
        self.outcomes
    }

    async fn reread(&self, place: usize, max_bytes: u32) -> Outcome {
        let mut owners = self.owners.iter();
        let owned = owners.find_map(|(shard, places, wants)| {
            Some((*shard, wants[places.binary_search(&place).ok()?]))
        });
        let (shard, want) = owned.expect("records came from an owner");
        let limit = ReadLimit::Strict(max_bytes);
        self.context
            .call(shard, move |owner| async move {
                read::one(&owner, want, limit).await
            })
            .await
    }

    fn merge(&mut self, owner: usize, outcomes: Vec<Outcome>) {
        for (place, outcome) in self.owners[owner].1.iter().zip(outcomes) {
            self.outcomes[*place] = outcome;
        }
    }

    /// Waiting is pointless after a failure or a redirect, or when limits keep back records that are there.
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
