//! Asks the user before a step that can't be undone.

use std::io::{self, Write};

use super::stderr::tell;
use crate::error::{Error, Result};

/// The question before a step that can't be undone.
#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Don't ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees to `action`. The end of the input is a no.
    pub fn ask(self, action: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        let _ = write!(io::stderr(), "Type yes to {action}: ");
        let mut answer = String::new();
        if !matches!(io::stdin().read_line(&mut answer), Ok(1..)) {
            tell("");
        }
        if answer.trim().eq_ignore_ascii_case("yes") {
            return Ok(());
        }
        Err(Error::new(format!(
            "nothing was changed; answer yes, or pass --yes, to {action}"
        )))
    }
}
