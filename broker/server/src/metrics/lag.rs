//! The lag of the groups that this broker coordinates, summed over each topic's partitions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_coordinator::group::Positions;
use penstock_engine::Offset;
use penstock_metadata::{Image, NodeId, PartitionId};
use penstock_node::mailbox::ShardId;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::monitored::ShardHandles;

/// Clients choose the names of groups, so there is a limit on the series that they can cause.
const MAX_SERIES: usize = 2000;
/// How long another broker has to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) type Watermarks = FxHashMap<PartitionId, Offset>;

/// How far one group is behind on one topic.
pub(super) struct GroupLag {
    pub group: Arc<str>,
    pub topic: Arc<str>,
    pub records: u64,
}

pub(super) struct Lags {
    /// The largest lags, largest first.
    pub shown: Vec<GroupLag>,
    /// How many lags are left out for `MAX_SERIES`.
    pub omitted: usize,
    /// The committed offsets that count in no lag, for want of a high watermark.
    pub unknown: usize,
}

impl Lags {
    pub fn new(image: &Image, positions: Vec<Positions>, watermarks: &Watermarks) -> Lags {
        let mut lags = BTreeMap::new();
        let mut unknown = 0;
        for one in positions {
            let mut lag = None;
            for (id, offset) in committed(image, &one) {
                match watermarks.get(&id) {
                    Some(end) => *lag.get_or_insert(0) += (end.0 - offset).max(0) as u64,
                    None => unknown += 1,
                }
            }
            lags.extend(lag.map(|lag| ((one.group, one.topic), lag)));
        }
        let mut shown =
            Vec::from_iter(lags.into_iter().map(|((group, topic), records)| GroupLag {
                group,
                topic,
                records,
            }));
        let omitted = shown.len().saturating_sub(MAX_SERIES);
        shown.sort_by_key(|lag| Reverse(lag.records));
        shown.truncate(MAX_SERIES);
        Lags {
            shown,
            omitted,
            unknown,
        }
    }
}

/// A group's committed offsets in one topic. A negative offset stands for none, and is left out.
fn committed(image: &Image, one: &Positions) -> impl Iterator<Item = (PartitionId, i64)> {
    let topic = image.topic(&one.topic).map(|topic| topic.id);
    let offsets = one.offsets.iter().filter(|(_, offset)| *offset >= 0);
    offsets.filter_map(move |&(index, offset)| {
        Some((
            PartitionId {
                topic: topic?,
                index,
            },
            offset,
        ))
    })
}

/// Has `shard` ask the other brokers for the high watermarks that `positions` need.
pub(super) async fn ask_leaders(
    broker: &ShardHandles,
    shard: ShardId,
    image: &Image,
    positions: &[Positions],
) -> Vec<(PartitionId, Offset)> {
    let needed = positions.iter().flat_map(|one| committed(image, one));
    let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
    for id in FxHashSet::from_iter(needed.map(|(id, _)| id)) {
        let leader = image.partition(id).and_then(|partition| partition.leader);
        if let Some(leader) = leader.filter(|leader| *leader != broker.node.id) {
            by_leader.entry(leader).or_default().push(id);
        }
    }
    if by_leader.is_empty() {
        return Vec::new();
    }
    let (answer, answered) = oneshot::channel();
    broker.mailboxes.send(shard, |context| {
        let context = context.clone();
        let inquire = async move {
            let each = by_leader.into_iter();
            let found = join_all(
                each.map(|(node, ids)| context.request_watermarks(node, ids, ANSWER_TIMEOUT)),
            );
            let _ = answer.send(found.await.concat());
        };
        compio::runtime::spawn(inquire).detach();
    });
    let found = timeout(2 * ANSWER_TIMEOUT, answered).await;
    found.ok().and_then(Result::ok).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use penstock_metadata::{Command, Layout, NewTopic, Registration};
    use uuid::Uuid;

    use super::*;

    /// A topic `t` whose first two partitions, of three, have these high watermarks.
    fn lags(ends: [i64; 2], groups: Vec<(String, Vec<(i32, i64)>)>) -> Lags {
        let mut image = Image::default();
        let topic = Uuid::new_v4();
        let registration = Registration::after(&image, NodeId(1));
        image.apply(1, &Command::RegisterBroker(registration));
        let topics = vec![NewTopic {
            id: topic,
            name: "t".into(),
            layout: Layout::Spread {
                partitions: 3,
                replication_factor: None,
            },
            configs: [].into(),
        }];
        let max_partitions = 3;
        image.apply(
            2,
            &Command::CreateTopics {
                topics,
                max_partitions,
            },
        );
        let ends = (0..).zip(ends);
        let watermarks = ends.map(|(index, end)| (PartitionId { topic, index }, Offset(end)));
        let positions = groups.into_iter().map(|(group, offsets)| Positions {
            group: group.into(),
            topic: "t".into(),
            offsets,
        });
        Lags::new(&image, positions.collect(), &watermarks.collect())
    }

    #[test]
    fn only_real_offsets_below_a_known_end_make_a_lag() {
        let groups = [
            ("both", vec![(0, 4), (1, 5)]),
            ("ahead", vec![(0, i64::MAX), (1, 19)]),
            ("partly-known", vec![(0, 7), (1, i64::MIN), (2, 0)]),
            ("unknown", vec![(2, 0)]),
        ];
        let found = lags([10, 20], groups.map(|(id, at)| (id.into(), at)).into());
        let shown = Vec::from_iter(found.shown.iter().map(|it| (&*it.group, it.records)));
        assert_eq!(shown, [("both", 21), ("partly-known", 3), ("ahead", 1)]);
        assert_eq!((found.unknown, found.omitted), (2, 0));
    }

    #[test]
    fn beyond_the_limit_the_groups_that_lag_least_are_left_out() {
        let count = MAX_SERIES as i64 + 5;
        let groups = (0..count).map(|offset| (format!("g{offset}"), vec![(0, offset)]));
        let found = lags([count, 0], groups.collect());
        assert_eq!((found.shown.len(), found.omitted), (MAX_SERIES, 5));
        assert_eq!(found.shown.iter().map(|it| it.records).min(), Some(6));
    }
}
