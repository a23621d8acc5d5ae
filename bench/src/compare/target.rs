//! What a figure should reach, and whether it does.

use serde::{Deserialize, Serialize};

use super::conditions::Disk;
use super::load_plan::RECORD_BYTES;
use crate::report::table::number;

/// A bound on Penstock's median, on its ratio to Kafka's, or on its worst run.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Target {
    RatioAtLeast(f64),
    RatioAtMost(f64),
    AtLeast(f64),
    AtMost(f64),
    /// A limit that every run must keep. Missing it fails the comparison.
    AlwaysAtMost(f64),
    /// For records a second. A broker that syncs cannot outrun the disk, as one that doesn't can.
    RatioOrDiskRate {
        ratio: f64,
        percent_of_disk: f64,
    },
    /// For milliseconds. Penstock may also exceed Kafka by so many times the disk's p99.
    RatioOrDurableWrites {
        ratio: f64,
        writes: f64,
    },
}

/// What a target is judged on.
#[derive(Clone, Copy)]
pub(super) struct Medians {
    pub(super) penstock: Option<f64>,
    /// The greatest of Penstock's runs.
    pub(super) penstock_max: Option<f64>,
    pub(super) kafka: Option<f64>,
    pub(super) disk: Option<Disk>,
}

impl Medians {
    pub(super) fn ratio(self) -> Option<f64> {
        Some(self.penstock? / self.kafka?).filter(|ratio| ratio.is_finite())
    }
}

impl Target {
    /// `None` if that depends on a median that is missing.
    pub(super) fn is_met(self, medians: Medians) -> Option<bool> {
        let ours = medians.penstock?;
        let by_disk = self.disk_bound(medians);
        match self {
            Target::RatioAtLeast(bound) => Some(medians.ratio()? >= bound),
            Target::RatioAtMost(bound) => Some(medians.ratio()? <= bound),
            Target::AtLeast(bound) => Some(ours >= bound),
            Target::AtMost(bound) => Some(ours <= bound),
            Target::AlwaysAtMost(bound) => Some(medians.penstock_max? <= bound),
            Target::RatioOrDiskRate { ratio, .. } => {
                Some(ours >= by_disk? || medians.ratio()? >= ratio)
            }
            Target::RatioOrDurableWrites { ratio, .. } => {
                Some(ours <= by_disk? || medians.ratio()? <= ratio)
            }
        }
    }

    /// The other way to meet a target that allows for the disk, in the figure's own unit.
    fn disk_bound(self, medians: Medians) -> Option<f64> {
        let disk = medians.disk?;
        match self {
            Target::RatioOrDiskRate {
                percent_of_disk, ..
            } => Some(disk.mb_per_s * 1e6 / RECORD_BYTES as f64 * percent_of_disk / 100.0),
            Target::RatioOrDurableWrites { writes, .. } => {
                Some(medians.kafka? + writes * disk.write_p99_ms)
            }
            _ => None,
        }
    }

    pub(super) fn written(self, medians: Medians) -> String {
        let rounded = |bound: f64| (bound * 1e3).round() / 1e3;
        let by_disk = self.disk_bound(medians);
        let by_disk = by_disk.map_or_else(String::new, |bound| format!(" ({})", number(bound)));
        match self {
            Target::RatioAtLeast(bound) => format!("≥ {}×", rounded(bound)),
            Target::RatioAtMost(bound) => format!("≤ {}×", rounded(bound)),
            Target::AtLeast(bound) => format!("≥ {bound}"),
            Target::AtMost(bound) => format!("≤ {bound}"),
            Target::AlwaysAtMost(bound) => format!("always ≤ {bound}"),
            Target::RatioOrDiskRate {
                ratio,
                percent_of_disk,
            } => format!(
                "≥ {ratio}× or {}% of the disk{by_disk}",
                number(percent_of_disk)
            ),
            Target::RatioOrDurableWrites { ratio, writes } => {
                format!("≤ {ratio}× or {writes} durable writes more{by_disk}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::conditions::tests::DISK;
    use super::*;

    fn medians(penstock: f64, kafka: Option<f64>) -> Medians {
        Medians {
            penstock: Some(penstock),
            penstock_max: Some(penstock),
            kafka,
            disk: Some(DISK),
        }
    }

    #[test]
    fn a_rate_must_reach_kafkas_or_a_share_of_the_disks() {
        let target = Target::RatioOrDiskRate {
            ratio: 1.0,
            percent_of_disk: 85.0,
        };
        let met = |ours, theirs| target.is_met(medians(ours, theirs));
        assert_eq!(met(100_000.0, Some(100_000.0)), Some(true));
        assert_eq!(met(249_000.0, Some(900_000.0)), Some(false));
        assert_eq!(met(249_100.0, Some(900_000.0)), Some(true));
        assert_eq!(
            [met(249_000.0, None), met(249_100.0, None)],
            [None, Some(true)]
        );
        assert_eq!(
            target.written(medians(1.0, None)),
            "≥ 1× or 85.0% of the disk (249,023)"
        );
    }

    #[test]
    fn a_latency_must_be_near_kafkas_by_ratio_or_by_durable_writes() {
        let target = Target::RatioOrDurableWrites {
            ratio: 1.5,
            writes: 2.0,
        };
        let met = |ours, theirs| target.is_met(medians(ours, Some(theirs))).unwrap();
        assert_eq!([met(3.0, 1.0), met(3.1, 1.0)], [true, false]);
        assert_eq!([met(15.0, 10.0), met(15.1, 10.0)], [true, false]);
        assert_eq!(target.is_met(medians(0.1, None)), None);
    }
}
