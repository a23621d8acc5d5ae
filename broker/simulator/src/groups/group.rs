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
/// The offsets topic's place in the plan.
pub(super) const OFFSETS: usize = 0;
/// What the groups subscribe to. It holds no records.
pub(super) const TOPIC: &str = "work";
pub(super) const TOPIC_ID: Uuid = Uuid::from_u128(1000);
pub(super) const PARTITIONS: [i32; 4] = [0, 1, 2, 3];
pub(super) const MEMBERS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Classic,
    Consumer,
}

pub(super) struct Group {
    pub id: &'static str,
    pub protocol: Protocol,
    pub history: RefCell<GroupHistory>,
    /// Each commit takes the next, so offsets rise and none is used twice.
    pub last_offset: Cell<i64>,
    /// By partition: the member whose commit was last acknowledged, and when that was sent.
    pub last_commits: RefCell<BTreeMap<i32, (u32, Duration)>>,
    /// By member: the partitions that it owns, and until when.
    pub leases: RefCell<BTreeMap<u32, (Vec<i32>, Duration)>>,
    pub is_over: Cell<bool>,
}

impl Group {
    pub fn new(id: &'static str, protocol: Protocol) -> Rc<Group> {
        let (history, last_offset, last_commits, leases, is_over) = Default::default();
        Rc::new(Group {
            id,
            protocol,
            history,
            last_offset,
            last_commits,
            leases,
            is_over,
        })
    }

    /// Whether each member owns something, and each partition has one owner that has committed.
    pub fn has_settled(&self, since: Duration, now: Duration) -> bool {
        let (leases, commits) = (self.leases.borrow(), self.last_commits.borrow());
        let live = || {
            leases
                .iter()
                .filter(|(_, (owned, until))| now < *until && !owned.is_empty())
        };
        let flows = |partition: &i32| {
            let owners = live().filter(|(_, (owned, _))| owned.contains(partition));
            let owners: Vec<_> = owners.map(|(member, _)| *member).collect();
            commits
                .get(partition)
                .is_some_and(|&(member, sent)| owners == [member] && sent > since)
        };
        live().count() == MEMBERS as usize && PARTITIONS.iter().all(flows)
    }
}
