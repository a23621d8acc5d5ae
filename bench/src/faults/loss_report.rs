//! What a run came to.

use std::fmt::{self, Display, Formatter};

use penstock_check::Verdict;
use serde::Serialize;

use crate::error::Error;
use crate::report::FORMAT_VERSION;

const LISTED: usize = 10;

/// The checker's counts. `Display` gives the report, and `Serialize` the JSON.
#[derive(Debug, Default, Serialize)]
pub struct LossReport {
    version: u32,
    kind: &'static str,
    pub(super) scenario: &'static str,
    pub(super) safe: bool,
    pub(super) prevention: &'static str,
    pub(super) steps: Vec<String>,
    acknowledged: usize,
    /// Of those, how many before the first fault, and how many after the last.
    pub(super) acknowledged_before: usize,
    pub(super) acknowledged_after: usize,
    pub(super) lost: usize,
    pub(super) duplicated: usize,
    reordered: usize,
    pub(super) aborted_read: usize,
    pub(super) commits_rewound: usize,
    pub(super) unavailable_s: f64,
    /// The first few.
    violations: Vec<String>,
}

impl LossReport {
    pub(super) fn new() -> LossReport {
        LossReport {
            version: FORMAT_VERSION,
            kind: "faults",
            ..LossReport::default()
        }
    }

    pub(super) fn add(&mut self, verdict: &Verdict) {
        self.acknowledged += verdict.acknowledged;
        self.lost += verdict.lost();
        self.duplicated += verdict.duplicated();
        self.reordered += verdict.reordered();
        self.list(&verdict.violations);
    }

    pub(super) fn list(&mut self, violations: impl IntoIterator<Item = impl Display>) {
        self.violations
            .extend(violations.into_iter().map(|it| it.to_string()));
        self.violations.truncate(LISTED);
    }

    /// Fails if the settings were the safe ones, and harm was done all the same.
    pub fn verify(&self) -> Result<(), Error> {
        match self.violations.first().filter(|_| self.safe) {
            Some(first) => Err(Error::Broker(format!("a promise was broken: {first}"))),
            None => Ok(()),
        }
    }
}

impl Display for LossReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let LossReport {
            acknowledged,
            acknowledged_before,
            acknowledged_after,
            ..
        } = self;
        writeln!(
            f,
            "acknowledged  {acknowledged} ({acknowledged_before} before the fault, {acknowledged_after} after)"
        )?;
        writeln!(f, "lost          {}", self.lost)?;
        writeln!(f, "duplicated    {}", self.duplicated)?;
        writeln!(f, "reordered     {}", self.reordered)?;
        writeln!(f, "unavailable   {:.1} s", self.unavailable_s)?;
        match (self.violations.first(), self.safe) {
            (None, true) => writeln!(f, "No harm was done."),
            (None, false) => writeln!(f, "No harm was done this time, which doesn't make it safe."),
            (Some(first), false) => writeln!(
                f,
                "For one, {first}.\nWhat prevents it: {}. Try --safe.",
                self.prevention
            ),
            (Some(_), true) => writeln!(f, "{}", self.violations.join("\n")),
        }
    }
}
