//! The topics and the streams of a run, and what its clients share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use penstock_check::TransactionHistory;

use crate::cluster::Cluster;

/// The topics' indexes in the plan.
pub(super) const OFFSETS: usize = 0;
pub(super) const STATES: usize = 1;
pub(super) const OUTPUTS: [usize; 2] = [2, 3];

/// A stream of inputs, with the id that is both its transactional id and its group.
#[derive(Clone, Copy)]
pub(super) struct InputStream {
    pub number: u32,
    pub id: &'static str,
}

pub(super) const STREAMS: [InputStream; 2] = [
    InputStream {
        number: 0,
        id: "new",
    },
    InputStream {
        number: 1,
        id: "old",
    },
];

/// What the clients of a run share.
pub(super) struct Fixture {
    pub cluster: Rc<Cluster>,
    pub history: RefCell<TransactionHistory>,
    /// By stream: how many commits were acknowledged.
    pub commits: RefCell<BTreeMap<u32, usize>>,
    pub is_over: Cell<bool>,
}

impl Fixture {
    pub fn new(cluster: &Rc<Cluster>) -> Rc<Fixture> {
        Rc::new(Fixture {
            cluster: cluster.clone(),
            history: RefCell::default(),
            commits: RefCell::default(),
            is_over: Cell::default(),
        })
    }
}
