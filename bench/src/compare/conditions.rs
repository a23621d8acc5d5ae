//! The conditions under which a run was made, and whether they let its figures stand.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::side::Side;
use crate::load::Reading;
use crate::measure::Spread;
use crate::report::table::number;

/// A published figure is the median of at least this many runs of at least this length. Shorter
/// runs miss stalls that recur every few seconds.
pub(super) const FIT_REPEATS: u32 = 5;
pub(super) const FIT_DURATION: Duration = Duration::from_secs(20);
/// A JVM is warm once its compilers take less than this much of its CPU time.
pub(super) const WARM_PERCENT: f64 = 3.0;

/// A run is disturbed if the hypervisor withheld more than this much of the CPUs' time.
const MOST_STEAL_PERCENT: f64 = 2.0;
/// A disk is disturbed below this share of its usual rate.
const LEAST_OF_USUAL_RATE: f64 = 0.6;
/// A disk is also disturbed if its p99 exceeds the usual one by this factor and by this time.
const MOST_OF_USUAL_P99: f64 = 3.0;
const P99_SLACK_MS: f64 = 1.0;

/// What the disk did with no broker on it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Disk {
    /// Sequential, with `fdatasync`.
    pub(super) mb_per_s: f64,
    /// Of one small durable write.
    pub(super) write_p50_ms: f64,
    pub(super) write_p99_ms: f64,
}

/// Totals over the measured windows of one run.
#[derive(Clone, Copy, Default)]
pub(super) struct Observed {
    seconds: f64,
    stolen_s: f64,
    broker_cpu_s: f64,
    compiler_cpu_s: f64,
    /// The shortest window, if any ended early at the disk budget.
    pub(super) cut_short_s: Option<f64>,
}

/// One run on one broker.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Run {
    pub(super) workload: String,
    pub(super) shape: String,
    pub(super) broker: Side,
    pub(super) measured_s: f64,
    /// Measured just before the run.
    pub(super) disk: Disk,
    pub(super) steal_percent: f64,
    /// Only for Kafka.
    pub(super) compiling_percent: Option<f64>,
    pub(super) disturbance: Option<String>,
    /// False if the run was made again, and so is in no figure.
    pub(super) kept: bool,
}

/// What the verdict on a figure rests on, besides its values.
#[derive(Default)]
pub(super) struct Basis {
    pub(super) disk: Option<Disk>,
    /// Why the figure is not fit to publish.
    pub(super) unfit: Vec<String>,
}

impl Disk {
    /// The median of each field. `None` if there are no readings.
    pub(super) fn median(readings: &[Disk]) -> Option<Disk> {
        let of = |field: fn(&Disk) -> f64| Some(Spread::of(readings.iter().map(field))?.median);
        Some(Disk {
            mb_per_s: of(|disk| disk.mb_per_s)?,
            write_p50_ms: of(|disk| disk.write_p50_ms)?,
            write_p99_ms: of(|disk| disk.write_p99_ms)?,
        })
    }

    pub(super) fn disturbance(self, usual: Disk) -> Option<String> {
        let most_p99_ms =
            (usual.write_p99_ms * MOST_OF_USUAL_P99).max(usual.write_p99_ms + P99_SLACK_MS);
        if self.mb_per_s < usual.mb_per_s * LEAST_OF_USUAL_RATE {
            let [found, usual] = [self.mb_per_s, usual.mb_per_s].map(number);
            Some(format!("the disk gave {found} MB/s, and usually {usual}"))
        } else if self.write_p99_ms > most_p99_ms {
            let [found, usual] = [self.write_p99_ms, usual.write_p99_ms].map(number);
            Some(format!(
                "the disk's p99 was {found} ms, and usually {usual}"
            ))
        } else {
            None
        }
    }
}

impl Observed {
    pub(super) fn add(&mut self, reading: &Reading, hit_disk_limit: bool) {
        self.seconds += reading.seconds;
        self.stolen_s += reading.stolen_s;
        self.broker_cpu_s += reading.broker_cpu_s;
        self.compiler_cpu_s += reading.compiler_cpu_s;
        if hit_disk_limit {
            self.cut_short_s = Some(reading.seconds.min(self.cut_short_s.unwrap_or(f64::MAX)));
        }
    }

    pub(super) fn steal_percent(self) -> f64 {
        self.stolen_s / self.seconds.max(1e-9) * 100.0
    }

    pub(super) fn compiling_percent(self) -> f64 {
        self.compiler_cpu_s / self.broker_cpu_s.max(1e-9) * 100.0
    }

    pub(super) fn disturbance(self) -> Option<String> {
        let steal = self.steal_percent();
        (steal > MOST_STEAL_PERCENT).then(|| format!("steal time was {}%", number(steal)))
    }
}

impl Run {
    pub(super) fn is_cold(&self) -> bool {
        self.compiling_percent >= Some(WARM_PERCENT)
    }
}

impl Basis {
    /// For a figure that is the median of `runs`.
    pub(super) fn of(runs: &[Run]) -> Basis {
        let mut unfit = Vec::new();
        let shortest_s = runs.iter().map(|run| run.measured_s).reduce(f64::min);
        if let Some(seconds) = shortest_s.filter(|&s| s < FIT_DURATION.as_secs_f64()) {
            let least = FIT_DURATION.as_secs();
            unfit.push(format!("a run of {} s, under {least} s", number(seconds)));
        }
        let cold = runs.iter().filter(|run| run.is_cold());
        if let Some(percent) = cold
            .filter_map(|run| run.compiling_percent)
            .reduce(f64::max)
        {
            let percent = number(percent);
            unfit.push(format!(
                "a cold JVM, {percent}% of whose CPU time went to compiling"
            ));
        }
        // A median is proof against disturbed runs only while they are the fewer.
        for side in [Side::Penstock, Side::Kafka] {
            let own = runs.iter().filter(|run| run.broker == side);
            let disturbed = own.clone().filter(|run| run.disturbance.is_some()).count();
            let all = own.count();
            if disturbed > 0 && 2 * disturbed >= all {
                unfit.push(format!("{disturbed} of {side}'s {all} runs disturbed"));
            }
        }
        Basis {
            disk: Disk::median(&Vec::from_iter(runs.iter().map(|run| run.disk))),
            unfit,
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::compare) const DISK: Disk = Disk {
        mb_per_s: 300.0,
        write_p50_ms: 0.2,
        write_p99_ms: 1.0,
    };

    /// A run with nothing against it.
    pub(in crate::compare) fn sound(broker: Side) -> Run {
        Run {
            workload: "tail".to_owned(),
            shape: String::new(),
            broker,
            measured_s: 20.0,
            disk: DISK,
            steal_percent: 0.0,
            compiling_percent: (broker == Side::Kafka).then_some(2.9),
            disturbance: None,
            kept: true,
        }
    }

    #[test]
    fn a_short_run_a_cold_jvm_or_mostly_disturbed_runs_make_a_figure_unfit() {
        let mut runs = Vec::from_iter(
            [Side::Penstock, Side::Kafka]
                .repeat(3)
                .into_iter()
                .map(sound),
        );
        runs[0].disturbance = Some(String::new());
        runs[1].disturbance = Some(String::new());
        assert_eq!(Basis::of(&runs).unfit, [""; 0]);
        runs[2].measured_s = 19.0;
        runs[3].compiling_percent = Some(3.0);
        runs[5].disturbance = Some(String::new());
        assert_eq!(
            Basis::of(&runs).unfit,
            [
                "a run of 19.0 s, under 20 s",
                "a cold JVM, 3.00% of whose CPU time went to compiling",
                "2 of Kafka's 3 runs disturbed"
            ]
        );
    }

    #[test]
    fn a_disk_is_disturbed_when_it_is_far_slower_than_usual() {
        let disk = |mb_per_s, write_p99_ms| Disk {
            mb_per_s,
            write_p99_ms,
            ..DISK
        };
        assert_eq!(disk(181.0, 2.9).disturbance(DISK), None);
        assert!(disk(179.0, 1.0).disturbance(DISK).is_some());
        assert!(disk(900.0, 3.1).disturbance(DISK).is_some());
        assert_eq!(disk(300.0, 1.0).disturbance(disk(300.0, 0.1)), None);
    }

    #[test]
    fn the_windows_of_a_run_count_together() {
        let reading = |seconds, stolen_s, compiler_cpu_s| Reading {
            seconds,
            stolen_s,
            compiler_cpu_s,
            broker_cpu_s: 5.0,
            ..Reading::default()
        };
        let mut observed = Observed::default();
        observed.add(&reading(20.0, 0.3, 0.0), false);
        assert_eq!((observed.disturbance(), observed.cut_short_s), (None, None));
        observed.add(&reading(5.0, 0.7, 0.5), true);
        assert_eq!(observed.disturbance().unwrap(), "steal time was 4.00%");
        assert_eq!(observed.compiling_percent(), 5.0);
        assert_eq!(observed.cut_short_s, Some(5.0));
    }
}
