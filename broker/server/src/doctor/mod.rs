//! Says what would keep a node from starting or from being durable, without starting it.
//!
//! Nothing is created or written, and no socket is opened. Where it can, a check runs the code that
//! a start runs, so that the two agree.

mod folders;
mod kernel;

use std::fmt::Display;

use penstock_auth::Security;
use penstock_config::Config;
use penstock_node::shard::Cores;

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
    /// Checks this machine, as this process's user and limits see it, against `config`.
    ///
    /// Like a start, it raises the process's limit of open files. It holds each data folder's lock
    /// while it reads that folder.
    pub fn gather(config: &Config) -> Vec<Finding> {
        super::raise_file_limit();
        let shards = match config.is_broker {
            true => Cores::plan(config.num_shards).0.len(),
            false => 0,
        };
        let mut findings = settings(config);
        findings.extend(kernel::check(config, shards));
        findings.extend(folders::check(config, shards));
        findings
    }

    fn fine(check: &'static str, found: impl Display) -> Finding {
        Finding {
            check,
            severity: Severity::Fine,
            found: found.to_string(),
            advice: None,
        }
    }

    fn warning(check: &'static str, found: impl Display) -> Finding {
        Finding {
            severity: Severity::Warning,
            ..Finding::fine(check, found)
        }
    }

    fn problem(check: &'static str, found: impl Display) -> Finding {
        Finding {
            severity: Severity::Problem,
            ..Finding::fine(check, found)
        }
    }

    fn advise(self, advice: impl Display) -> Finding {
        Finding {
            advice: Some(advice.to_string()),
            ..self
        }
    }
}

fn settings(config: &Config) -> Vec<Finding> {
    const CHECK: &str = "settings";
    let warnings = config.warnings().iter();
    let mut findings = Vec::from_iter(warnings.map(|text| Finding::warning(CHECK, text)));
    if let Err(error) = Security::load(&config.security) {
        findings.push(Finding::problem(CHECK, error));
    }
    if findings.is_empty() {
        findings.push(Finding::fine(CHECK, "valid"));
    }
    findings
}
