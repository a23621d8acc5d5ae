//! Writes a comparison's JSON, table and charts.

use super::comparison::Comparison;
use super::{chart, curve};
use crate::error::Error;
use crate::report::Folder;

impl Comparison {
    /// Writes the JSON, and the forms that it can be turned into.
    pub(crate) fn save(&self, folder: &Folder) -> Result<(), Error> {
        folder.save_json(self)?;
        folder.save("results.md", self.markdown())?;
        if let Some(chart) = curve::latency_by_rate(self) {
            folder.save("latency.svg", chart)?;
        }
        match chart::ratios(self) {
            Some(chart) => folder.save("ratios.svg", chart),
            None => Ok(()),
        }
    }
}
