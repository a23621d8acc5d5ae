//! Prints results, as text or as JSON.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use super::stderr::tell;
use crate::error::{Error, Result};

/// Whether results are for people or for scripts.
#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value`, or else what `for_people` makes of it.
    pub fn show<T: Serialize, D: Display>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> D,
    ) -> Result {
        if self.json {
            print(serde_json::to_string_pretty(value).map_err(Error::new)?)
        } else {
            print(for_people(value))
        }
    }

    /// Shows what is about to be done, out of a script's way.
    pub fn preview(self, plan: impl Display) -> Result {
        if self.json {
            tell(plan);
            return Ok(());
        }
        print(plan)
    }
}

pub fn print(text: impl Display) -> Result {
    writeln!(io::stdout(), "{text}").map_err(Error::output)
}
