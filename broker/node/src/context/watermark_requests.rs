//! A shard's requests for high watermarks that wait for another broker's response.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use futures_channel::oneshot;
use penstock_engine::Offset;
use penstock_metadata::PartitionId;

pub(super) type Watermarks = Vec<(PartitionId, Offset)>;

#[derive(Default)]
pub(super) struct WatermarkRequests {
    pub last_serial: Cell<u64>,
    /// Where each response goes, by the serial number of its request.
    pub open: RefCell<BTreeMap<u64, oneshot::Sender<Watermarks>>>,
}
