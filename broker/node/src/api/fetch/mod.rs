//! Fetch. Each owning shard finds its partitions' records, and the connection's shard sends them.

mod encode;
mod gather;
mod racks;
mod read;
mod session;

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use penstock_metadata::Image;
use penstock_protocol::Head;

use self::gather::FetchReads;
use self::racks::Redirects;
use self::session::Session;
use super::caller::Caller;
use super::codec::check_names;
use super::throttle::ThrottleDelay;
use crate::connection::{Closing, MemoryPermit, Reply};
use crate::env::Env;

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
