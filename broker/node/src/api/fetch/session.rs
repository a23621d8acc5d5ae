//! Fetch sessions, which let a consumer name, and be told of, only the partitions that changed.
//!
//! A session belongs to its connection, so no other client can touch it and it ends when the
//! connection does. A client that reconnects is told that its session is unknown, and starts anew,
//! as it does when Kafka evicts one.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use kafka_protocol::messages::{FetchRequest, TopicName};
use penstock_engine::Offset;
use uuid::Uuid;

use super::read::{Outcome, Position};
use crate::context::Node;
use crate::env::Env;
use crate::failure::Failure;

pub(super) const FIRST_TOPIC_ID_VERSION: i16 = 13;
const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;
/// A session takes one of the node's slots for each this many partitions, which bounds the
/// memory of all sessions together.
const PARTITIONS_PER_SLOT: usize = 1000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum TopicKey {
    Name(Arc<str>),
    Id(Uuid),
}

pub(super) struct Entry {
    pub position: Position,
    /// The high watermark, last stable offset and log start offset that were last sent.
    last_sent: Option<[Offset; 3]>,
    /// Whether the last reply had records for the partition.
    was_served: bool,
}

/// Partitions in the order they are served.
pub(super) type Entries = IndexMap<(TopicKey, i32), Entry>;

/// A session between two fetches.
pub(super) struct Session {
    lease: Lease,
    entries: Entries,
}

/// A session's identity, and the slots of the node's session cache that it takes until dropped.
struct Lease {
    /// How many slots the node's sessions take, and the most that they may.
    taken: Arc<AtomicUsize>,
    limit: usize,
    slots: usize,
    id: i32,
    next_epoch: i32,
    uses_ids: bool,
}

impl Lease {
    /// Takes the slots that `entries` need, and says whether the session may go on.
    fn reserve_slots(&mut self, entries: &Entries) -> bool {
        let more = (entries.len() / PARTITIONS_PER_SLOT + 1).saturating_sub(self.slots);
        let take = |taken: usize| Some(taken + more).filter(|taken| *taken <= self.limit);
        if more > 0 && self.taken.fetch_update(Relaxed, Relaxed, take).is_err() {
            return false;
        }
        self.slots += more;
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.slots, Relaxed);
    }
}

/// One fetch, in a session or not.
pub(super) struct FetchContext {
    pub entries: Entries,
    lease: Option<Lease>,
}

/// Works out which partitions a request is about. Takes `session` if the request uses or ends it.
pub(super) fn begin<E: Env>(
    session: &mut Option<Session>,
    node: &Node<E>,
    version: i16,
    request: FetchRequest,
) -> Result<FetchContext, Failure> {
    let uses_ids = version >= FIRST_TOPIC_ID_VERSION;
    let is_named = |session: &mut Session| session.lease.id == request.session_id;
    if matches!(request.session_epoch, NEW_SESSION | NO_SESSION) {
        let wanted = request.session_epoch == NEW_SESSION;
        session.take_if(|session| wanted || is_named(session));
        let mut entries = Entries::new();
        add(&mut entries, &request, uses_ids);
        let lease = (wanted && !entries.is_empty()).then(|| {
            let id = (node.env.random_uuid().as_fields().0 as i32 & i32::MAX).max(1);
            Lease {
                taken: node.fetch_session_slots.clone(),
                limit: node.config.fetch_session_slots,
                slots: 0,
                id,
                next_epoch: 1,
                uses_ids,
            }
        });
        let lease = lease.and_then(|mut lease| lease.reserve_slots(&entries).then_some(lease));
        return Ok(FetchContext { entries, lease });
    }

    let known = session
        .take_if(is_named)
        .ok_or(Failure::UnknownFetchSession)?;
    let stale = known.lease.next_epoch != request.session_epoch;
    let mixed = known.lease.uses_ids != uses_ids;
    if stale || mixed {
        *session = Some(known);
        return Err(if stale {
            Failure::WrongFetchSessionEpoch
        } else {
            Failure::MixedFetchSession
        });
    }
    let Session {
        mut lease,
        mut entries,
    } = known;
    add(&mut entries, &request, uses_ids);
    for topic in &request.forgotten_topics_data {
        let key = topic_key(&topic.topic, topic.topic_id, uses_ids);
        for index in &topic.partitions {
            entries.swap_remove(&(key.clone(), *index));
        }
    }
    entries.shrink_to(entries.len() * 2);
    if !lease.reserve_slots(&entries) {
        return Err(Failure::UnknownFetchSession);
    }
    lease.next_epoch = lease.next_epoch.checked_add(1).unwrap_or(1);
    Ok(FetchContext {
        lease: Some(lease).filter(|_| !entries.is_empty()),
        entries,
    })
}

impl FetchContext {
    pub fn has_session(&self) -> bool {
        self.lease.is_some()
    }

    pub fn session_id(&self) -> i32 {
        self.lease.as_ref().map_or(0, |lease| lease.id)
    }

    /// Remembers what the reply says, and sends the partitions that had records to the back, so
    /// that a reply's size limit starves none.
    pub fn record_reply<F>(&mut self, outcomes: &[Outcome<F>]) {
        if !self.has_session() {
            return;
        }
        for (entry, outcome) in self.entries.values_mut().zip(outcomes) {
            let found = outcome.as_ref().ok();
            entry.last_sent = found.map(|found| found.ends());
            entry.was_served = found.is_some_and(|found| found.records.is_some());
        }
        self.entries.sort_by_key(|_, entry| entry.was_served);
    }

    pub fn finish(self) -> Option<Session> {
        Some(Session {
            lease: self.lease?,
            entries: self.entries,
        })
    }
}

impl Entry {
    /// Whether the reply must mention this partition.
    pub fn must_be_sent<F>(&self, outcome: &Outcome<F>) -> bool {
        !outcome.as_ref().is_ok_and(|found| {
            found.records.is_none()
                && found.redirect.is_none()
                && self.last_sent == Some(found.ends())
        })
    }
}

fn add(entries: &mut Entries, request: &FetchRequest, uses_ids: bool) {
    for topic in &request.topics {
        let key = topic_key(&topic.topic, topic.topic_id, uses_ids);
        for asked in &topic.partitions {
            let position = Position {
                offset: Offset(asked.fetch_offset),
                max_bytes: asked.partition_max_bytes.max(0) as u32,
                leader_epoch: asked.current_leader_epoch.max(-1),
            };
            let fresh = Entry {
                position,
                last_sent: None,
                was_served: false,
            };
            entries
                .entry((key.clone(), asked.partition))
                .or_insert(fresh)
                .position = position;
        }
    }
}

fn topic_key(name: &TopicName, id: Uuid, uses_ids: bool) -> TopicKey {
    if uses_ids {
        TopicKey::Id(id)
    } else {
        TopicKey::Name(name.as_str().into())
    }
}
