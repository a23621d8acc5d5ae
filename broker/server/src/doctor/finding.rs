//! The outcome of a check, and how much it matters.

use std::fmt::Display;

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing needs to change.
    Fine,
    /// The node would serve, but slowly, not for long, or with a risk that only its operator can
    /// judge.
    Warning,
    /// The node would not start, or its syncs would keep nothing.
    Problem,
}

/// The outcome of one check.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked, in one word.
    pub check: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub found: String,
    /// What to change, unless nothing needs to or `found` says so.
    pub advice: Option<String>,
}

impl Finding {
    pub(super) fn fine(check: &'static str, found: impl Display) -> Finding {
        Finding {
            check,
            severity: Severity::Fine,
            found: found.to_string(),
            advice: None,
        }
    }

    pub(super) fn warning(check: &'static str, found: impl Display) -> Finding {
        Finding {
            severity: Severity::Warning,
            ..Finding::fine(check, found)
        }
    }

    pub(super) fn problem(check: &'static str, found: impl Display) -> Finding {
        Finding {
            severity: Severity::Problem,
            ..Finding::fine(check, found)
        }
    }

    pub(super) fn advise(self, advice: impl Display) -> Finding {
        Finding {
            advice: Some(advice.to_string()),
            ..self
        }
    }
}
