//! Where a single measurement goes: its table to stdout, its warnings to stderr, and JSON to a file.

use std::error::Error;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;

#[derive(Args)]
pub struct Output {
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Output {
    /// Finds out before the run whether the file can be written, and leaves it as it was.
    pub fn check(&self) -> Result<(), String> {
        let Some(path) = &self.json else {
            return Ok(());
        };
        let checked = match File::create_new(path) {
            Ok(_) => fs::remove_file(path),
            Err(_) => File::options().append(true).open(path).map(drop),
        };
        checked.map_err(|cause| unwritable(path, &cause))
    }

    /// Saves the results even if they can't be printed. With none, it only warns.
    pub fn publish(
        &self,
        results: Option<&(impl Display + Serialize)>,
        warnings: &[String],
    ) -> Result<(), Box<dyn Error>> {
        let printed = results.map_or(Ok(()), |table| write!(io::stdout(), "{table}"));
        let warn = |warning| writeln!(io::stderr(), "warning: {warning}");
        let warned = warnings.iter().try_for_each(warn);
        if let (Some(path), Some(results)) = (&self.json, results) {
            let json = serde_json::to_string_pretty(results)? + "\n";
            fs::write(path, json).map_err(|cause| unwritable(path, &cause))?;
        }
        Ok(printed.and(warned)?)
    }
}

fn unwritable(path: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", path.display())
}
