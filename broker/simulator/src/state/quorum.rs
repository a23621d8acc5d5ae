//! The committed metadata, and whether the quorum is up.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use penstock_metadata::Image;
use penstock_quorum::liveness::Liveness;

#[derive(Default)]
pub(crate) struct Quorum {
    pub image: RefCell<Arc<Image>>,
    pub down_until: Cell<Duration>,
    /// The longest that a node takes to apply an image, in milliseconds.
    pub image_lag: Cell<u64>,
    pub liveness: RefCell<Option<Liveness>>,
}
