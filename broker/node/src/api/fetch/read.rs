//! The part of a fetch that runs on a partition's own shard.

use std::rc::Rc;

use penstock_engine::{Aborted, Fetch, Offset, ReadLimit, Records};
use penstock_metadata::{NodeId, PartitionId};

use super::racks::Source;
use crate::context::{Context, WaitId};
use crate::env::Env;
use crate::failure::Failure;
use crate::notify::Notify;

pub(super) type Outcome<F> = Result<PartitionData<F>, Failure>;

/// Where a consumer is in a partition.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub offset: Offset,
    pub max_bytes: u32,
    pub leader_epoch: i32,
}

/// What a fetch asks of one partition.
#[derive(Clone, Copy)]
pub(super) struct PartitionRead {
    pub id: PartitionId,
    pub position: Position,
    /// Whether to stop at the last stable offset.
    pub committed: bool,
    pub source: Source,
}

/// What a fetch read from one partition.
pub(super) struct PartitionData<F> {
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    pub records: Option<Records<F>>,
    /// The aborted transactions among the records, if only committed ones were wanted.
    pub aborted: Vec<Aborted>,
    /// Whether records that the consumer may see were left out.
    pub more: bool,
    /// The follower to fetch from instead.
    pub redirect: Option<NodeId>,
}

impl<F> Default for PartitionData<F> {
    fn default() -> PartitionData<F> {
        PartitionData {
            high_watermark: Offset::default(),
            last_stable: Offset::default(),
            log_start: Offset::default(),
            records: None,
            aborted: Vec::new(),
            more: false,
            redirect: None,
        }
    }
}

impl<F> PartitionData<F> {
    pub fn ends(&self) -> [Offset; 3] {
        [self.high_watermark, self.last_stable, self.log_start]
    }

    pub fn length(&self) -> u32 {
        self.records.as_ref().map_or(0, Records::length)
    }
}

/// Reads the partitions in turn, until `max_bytes` are found.
pub(super) async fn now<E: Env>(
    owner: Rc<Context<E>>,
    wants: Vec<PartitionRead>,
    max_bytes: u32,
) -> Vec<Outcome<E::File>> {
    let mut outcomes = Vec::with_capacity(wants.len());
    let mut total = 0;
    for want in wants {
        let room = want.position.max_bytes.min(max_bytes.saturating_sub(total));
        let limit = if total == 0 {
            ReadLimit::AtLeastOneBatch(room)
        } else {
            ReadLimit::Strict(room)
        };
        let outcome = one(&owner, want, limit).await;
        total += outcome.as_ref().map_or(0, PartitionData::length);
        outcomes.push(outcome);
    }
    outcomes
}

/// Reads once a partition's high watermark isn't what was `seen`. Gives nothing if cancelled.
///
/// The wait is registered before this returns, so a message that cancels it can't come too early.
pub(super) fn on_change<E: Env>(
    owner: Rc<Context<E>>,
    wait: WaitId,
    wants: Vec<PartitionRead>,
    seen: &[Offset],
    max_bytes: u32,
) -> impl Future<Output = Vec<Outcome<E::File>>> + use<E> {
    let notify = Rc::new(Notify::default());
    for (want, seen) in wants.iter().zip(seen) {
        match owner.partitions.get(want.id) {
            Ok(partition) if partition.is_following() && matches!(want.source, Source::Leader) => {
                notify.notify_one()
            }
            Ok(partition) => partition.watch(*seen, &notify),
            Err(_) => notify.notify_one(),
        }
    }
    owner.waits.borrow_mut().insert(wait, notify.clone());
    async move {
        notify.notified().await;
        let cancelled = owner.waits.borrow_mut().remove(&wait).is_none();
        if cancelled {
            Vec::new()
        } else {
            now(owner, wants, max_bytes).await
        }
    }
}

pub(super) fn cancel<E: Env>(owner: &Context<E>, wait: WaitId) {
    if let Some(notify) = owner.waits.borrow_mut().remove(&wait) {
        notify.notify_one();
    }
}

/// Reads one partition.
pub(super) async fn one<E: Env>(
    owner: &Context<E>,
    want: PartitionRead,
    limit: ReadLimit,
) -> Outcome<E::File> {
    let PartitionRead {
        id,
        position,
        committed,
        source,
    } = want;
    let partition = owner.partitions.get(id)?;
    let followed = match source {
        Source::InSync => partition.followed_log(position.leader_epoch, position.offset),
        _ => None,
    };
    let is_follower = followed.is_some();
    let log = match followed {
        Some(log) => log,
        None => partition.log(position.leader_epoch).await?,
    };
    // A new leader refuses until it knows the high watermark. Below the minimum ISR it can't learn
    // that, so it serves what it knows to be committed.
    if partition.is_unsettled() && partition.has_min_isr() {
        return Err(Failure::Unsettled);
    }
    let high_watermark = partition.high_watermark();
    let log_start = log.ends().start;
    let last_stable = log.last_stable(high_watermark);
    if let Source::Redirect(follower) = source
        && (log_start..=high_watermark).contains(&position.offset)
    {
        return Ok(PartitionData {
            high_watermark,
            last_stable,
            log_start,
            redirect: Some(follower),
            ..PartitionData::default()
        });
    }
    let end = if committed {
        last_stable
    } else {
        high_watermark
    };
    // This replica's records are committed, but a new leader may have more. A consumer that has
    // read them all must look for that leader.
    if partition.may_be_outdated() && position.offset >= end {
        return Err(Failure::NotLeader);
    }
    let fetch = Fetch {
        from: position.offset,
        until: end,
        limit,
        is_committed: committed,
    };
    let fetched = partition.unless_hung(log.fetch(fetch)).await?;
    let fetched = fetched.map_err(|error| match partition.read_failure(error) {
        // The log start offset moved during the read. Only a leader may make a consumer reset its
        // position.
        Failure::OffsetOutOfRange if is_follower => Failure::NotLeader,
        failure => failure,
    })?;
    let more = (fetched.as_ref()).map_or(position.offset < end, |it| !it.reaches_end);
    let (records, aborted) = fetched.map(|it| (it.records, it.aborted)).unzip();
    Ok(PartitionData {
        high_watermark,
        last_stable,
        log_start,
        records,
        aborted: aborted.unwrap_or_default(),
        more,
        redirect: None,
    })
}
