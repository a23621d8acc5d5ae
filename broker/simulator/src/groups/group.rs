//! What a group's members share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use penstock_check::GroupHistory;
use uuid::Uuid;

use crate::ms;

pub(super) const SESSION: Duration = ms(700);
pub(super) const HEARTBEAT: Duration = ms(150);
/// The offsets topic's index in the plan.
pub(super) const OFFSETS: usize = 0;
/// The topic that the groups subscribe to. It holds no records.
pub(super) const TOPIC: &str = "work";
pub(super) const TOPIC_ID: Uuid = Uuid::from_u128(1000);
pub(super) const PARTITIONS: [i32; 4] = [0, 1, 2, 3];
pub(super) const MEMBERS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Classic,
    Consumer,
}

/// The latest acknowledged commit of a partition's offset.
pub(super) struct LastCommit {
    pub member: u32,
    pub sent: Duration,
}

/// The partitions that a member owns, and when its session lapses.
pub(super) struct Lease {
    pub partitions: Vec<i32>,
    pub until: Duration,
}

pub(super) struct Group {
    pub id: &'static str,
    pub protocol: Protocol,
    pub history: RefCell<GroupHistory>,
    /// The offset of the latest commit. Each commit takes the next, so none is used twice.
    pub last_offset: Cell<i64>,
    /// By partition.
    pub last_commits: RefCell<BTreeMap<i32, LastCommit>>,
    /// By member.
    pub leases: RefCell<BTreeMap<u32, Lease>>,
    pub is_over: Cell<bool>,
}

impl Group {
    pub fn new(id: &'static str, protocol: Protocol) -> Rc<Group> {
        Rc::new(Group {
            id,
            protocol,
            history: RefCell::default(),
            last_offset: Cell::new(0),
            last_commits: RefCell::default(),
            leases: RefCell::default(),
            is_over: Cell::new(false),
        })
    }

    /// Whether each member owns something, and each partition has one owner that has committed.
    pub fn has_settled(&self, since: Duration, now: Duration) -> bool {
        let leases = self.leases.borrow();
        let commits = self.last_commits.borrow();
        let live = || {
            leases
                .iter()
                .filter(|(_, lease)| now < lease.until && !lease.partitions.is_empty())
        };
        let has_one_committing_owner = |partition: &i32| {
            let owners = live().filter(|(_, lease)| lease.partitions.contains(partition));
            let owners: Vec<_> = owners.map(|(member, _)| *member).collect();
            commits
                .get(partition)
                .is_some_and(|last| owners == [last.member] && last.sent > since)
        };
        live().count() == MEMBERS as usize && PARTITIONS.iter().all(has_one_committing_owner)
    }
}
