//! Feature levels, which say what a cluster may write to its metadata.

use std::fmt;

/// A set of commands, stored forms and rules. Each level includes those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(pub u16);

impl FeatureLevel {
    /// The level of metadata that 0.1.0 wrote, and of any cluster until all its nodes have joined.
    pub const FIRST: FeatureLevel = FeatureLevel(1);
    /// A reassignment may have the replicas that stay read their logs through first.
    pub const VERIFIED_MOVES: FeatureLevel = FeatureLevel(2);
    /// The highest level that this release can follow.
    pub const NEWEST: FeatureLevel = FeatureLevel::VERIFIED_MOVES;
}

impl Default for FeatureLevel {
    fn default() -> FeatureLevel {
        FeatureLevel::FIRST
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The levels that a node can follow. The default is that of a node that hasn't offered any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LevelRange {
    pub min: FeatureLevel,
    pub max: FeatureLevel,
}

impl LevelRange {
    /// The levels of this release, up to `cap` if there is one.
    pub fn up_to(cap: Option<u16>) -> LevelRange {
        let cap = cap.map_or(FeatureLevel::NEWEST, FeatureLevel);
        LevelRange {
            min: FeatureLevel::FIRST,
            max: cap.min(FeatureLevel::NEWEST),
        }
    }

    pub fn contains(self, level: FeatureLevel) -> bool {
        (self.min..=self.max).contains(&level)
    }
}

impl fmt::Display for LevelRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.min, self.max)
    }
}
