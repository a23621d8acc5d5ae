//! Writes the files that a sweep's JSON can be turned into.

use super::results::Findings;
use super::{csv, page};
use crate::error::{During, Error};
use crate::report::Folder;

impl Findings {
    pub(crate) fn render(&self, folder: &Folder) -> Result<(), Error> {
        folder.save("results.csv", csv::table(self).during("encode the CSV")?)?;
        folder.save("report.html", page::html(self))
    }
}
