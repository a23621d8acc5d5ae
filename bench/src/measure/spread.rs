//! The median of repeated runs, and how far they lay apart.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::report::table::number;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Spread {
    /// `None` if there are no values.
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Spread> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (&min, &max) = (values.first()?, values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Spread { median, min, max })
    }

    /// The median, and the range if it shows, with each number as `write` gives it.
    pub(crate) fn written(self, write: fn(f64) -> String) -> String {
        let [median, min, max] = [self.median, self.min, self.max].map(write);
        match min == max {
            true => median,
            false => format!("{median} ({min} to {max})"),
        }
    }
}

impl Display for Spread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::table::whole;

    #[test]
    fn the_median_ignores_order_and_outliers() {
        let shown = |values: &[f64]| Spread::of(values.iter().copied()).map(|s| s.to_string());
        assert_eq!(shown(&[9000.0, 0.5, 2.0]).unwrap(), "2.00 (0.500 to 9,000)");
        assert_eq!(
            shown(&[40.0, 10.0, 90.0, 20.0]).unwrap(),
            "30.0 (10.0 to 90.0)"
        );
        assert_eq!(shown(&[7.0]).unwrap(), "7.00");
        assert_eq!(shown(&[]), None);
    }

    #[test]
    fn a_count_has_no_decimals() {
        let lost = Spread::of([39.0, 2.0, 1200.0]).unwrap();
        assert_eq!(lost.written(whole), "39 (2 to 1,200)");
    }
}
