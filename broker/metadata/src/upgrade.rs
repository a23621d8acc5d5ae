//! How the cluster's feature level rises.
//!
//! Each node offers a range of levels when it joins. The offer is kept by directory id, since a
//! second process with the same node id may offer other levels. The level rises only to one that
//! every broker and controller has offered, running or not, and it never falls.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::image::Image;
use crate::level::{FeatureLevel, LevelRange};

impl Image {
    /// What the node with this directory last offered. One that 0.1.0 last ran has the first level.
    pub fn offered_levels(&self, directory_id: Uuid) -> LevelRange {
        let offer = self.offers.get(&directory_id);
        offer.copied().unwrap_or_default()
    }

    /// The highest level that every registered broker and each of `controllers` can follow.
    pub fn common_level(&self, controllers: &BTreeSet<Uuid>) -> FeatureLevel {
        let brokers = self.brokers.values().map(|broker| &broker.directory_id);
        let offers = brokers
            .chain(controllers)
            .map(|id| self.offered_levels(*id));
        offers.map(|offer| offer.max).min().unwrap_or(self.level)
    }

    pub(super) fn raise_level(&mut self, level: FeatureLevel, controllers: &BTreeSet<Uuid>) {
        if level <= self.common_level(controllers) {
            self.level = self.level.max(level);
        }
    }

    /// Whether the node with this directory has offered a range without the cluster's level.
    pub(super) fn is_left_behind(&self, directory_id: Uuid) -> bool {
        let offer = self.offers.get(&directory_id);
        offer.is_some_and(|offer| !offer.contains(self.level))
    }
}
