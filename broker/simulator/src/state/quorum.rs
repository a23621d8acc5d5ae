//! The committed metadata, and whether the quorum is up.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use penstock_metadata::{FeatureLevel, Image};
use penstock_quorum::liveness::Liveness;

pub(crate) struct Quorum {
    pub image: RefCell<Arc<Image>>,
    pub down_until: Cell<Duration>,
    /// The longest that a node takes to apply an image, in milliseconds.
    pub image_lag: Cell<u64>,
    pub liveness: RefCell<Option<Liveness>>,
}

impl Default for Quorum {
    fn default() -> Quorum {
        let mut image = Image::default();
        image.level = FeatureLevel::NEWEST;
        Quorum {
            image: RefCell::new(Arc::new(image)),
            down_until: Cell::default(),
            image_lag: Cell::default(),
            liveness: RefCell::default(),
        }
    }
}
