//! How two nodes settle on a version of one of Penstock's own protocols.

use std::fmt;

/// The version of each protocol in release 0.1.0, whose nodes send it alone in place of a range.
/// No later release speaks it.
pub const VERSION_WITHOUT_RANGE: u32 = 1;

/// The versions of a protocol that a node speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionRange {
    /// The oldest.
    pub min: u32,
    /// The newest.
    pub max: u32,
}

impl VersionRange {
    /// The highest version that this node and a peer both speak.
    ///
    /// # Errors
    ///
    /// When there is none. The error names `protocol` and both ranges.
    pub fn settle(
        self,
        theirs: VersionRange,
        protocol: &'static str,
    ) -> Result<u32, NoCommonVersion> {
        let highest = self.max.min(theirs.max);
        if highest >= self.min.max(theirs.min) {
            return Ok(highest);
        }
        Err(NoCommonVersion {
            protocol,
            ours: self,
            theirs,
        })
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.min == self.max {
            write!(f, "version {}", self.min)
        } else {
            write!(f, "versions {} to {}", self.min, self.max)
        }
    }
}

/// Two nodes' ranges of versions don't overlap.
#[derive(Debug, thiserror::Error)]
#[error("it speaks {theirs} of the {protocol} protocol, and this node {ours}")]
pub struct NoCommonVersion {
    protocol: &'static str,
    ours: VersionRange,
    theirs: VersionRange,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_settle_on_the_highest_version_that_both_have() {
        let from = |min| (0..5).map(move |max| VersionRange { min, max });
        let ranges = Vec::from_iter((0..5).flat_map(from));
        for ours in &ranges {
            for theirs in &ranges {
                let is_theirs = |version: &u32| (theirs.min..=theirs.max).contains(version);
                let expected = (ours.min..=ours.max).rfind(is_theirs);
                assert_eq!(ours.settle(*theirs, "test").ok(), expected);
            }
        }
    }
}
