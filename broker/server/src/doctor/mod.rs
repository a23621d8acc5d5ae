//! Says what would keep a node from starting or from being durable, without starting it.
//!
//! Nothing is created or written, and no socket is opened. Where it can, a check runs the code that
//! a start runs, so that the two agree.

mod finding;
mod folders;
mod kernel;

use crate::runtime::Cores;
use penstock_auth::Security;
use penstock_config::Config;

pub use self::finding::{Finding, Severity};
use crate::file_limit::raise_file_limit;

impl Finding {
    /// Checks this machine, as this process's user and limits see it, against `config`.
    ///
    /// Like a start, it raises the process's limit of open files. It holds each data folder's lock
    /// while it reads that folder.
    pub fn gather(config: &Config) -> Vec<Finding> {
        raise_file_limit();
        let shards = match config.is_broker {
            true => Cores::plan(config.num_shards).0.len(),
            false => 0,
        };
        let mut findings = settings(config);
        findings.extend(kernel::check(config, shards));
        findings.extend(folders::check(config, shards));
        findings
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
