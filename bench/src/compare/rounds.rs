//! Runs a shape on each broker by turns, and makes again the runs that cannot stand.
//!
//! A round is one run on each broker. If either was disturbed, both are made again, so that neither
//! broker gets a second chance that the other lacks. A run on a JVM that was still compiling counts
//! as warm-up, and only that run is made again.

use std::mem;
use std::time::{Duration, Instant};

use super::conditions::{Basis, Disk, Run};
use super::data_folder::sync_file_system;
use super::runner::{Runner, tell};
use super::sample::Sample;
use super::side::Side;
use crate::error::Error;
use crate::report::table::number;
use crate::storage::probe::Probe;

/// The disk's usual state is the median of all its readings, and of this many at least.
const FIRST_READINGS: usize = 3;
/// A reading costs far less than a run, so a disturbed disk gets this many chances to calm down.
const READINGS_BEFORE_A_RUN: usize = 4;

/// What may still be spent on making a shape's runs again.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub(super) retries: u32,
    pub(super) jvm_warmup: Duration,
}

struct Turn {
    run: Run,
    samples: Vec<Sample>,
    doubts: Vec<String>,
    took: Duration,
}

impl Allowance {
    /// Every turn that it took to get one round, of which the last for each side is kept.
    fn round(
        &mut self,
        sides: &[Side],
        mut take_turn: impl FnMut(Side) -> Result<Turn, Error>,
    ) -> Result<Vec<Turn>, Error> {
        let mut turns = Vec::<Turn>::new();
        loop {
            for &side in sides {
                let mut turn = take_turn(side)?;
                while turn.run.is_cold() && turn.took <= self.jvm_warmup {
                    self.jvm_warmup -= turn.took;
                    turn.run.kept = false;
                    turns.push(mem::replace(&mut turn, take_turn(side)?));
                }
                turns.push(turn);
            }
            let is_disturbed = |turn: &Turn| turn.run.kept && turn.run.disturbance.is_some();
            if self.retries == 0 || !turns.iter().any(is_disturbed) {
                return Ok(turns);
            }
            self.retries -= 1;
            turns.iter_mut().for_each(|turn| turn.run.kept = false);
        }
    }
}

impl Runner<'_> {
    /// Takes down what `measure` finds in each round. It is told how the disk did just before.
    pub(super) fn rounds(
        &mut self,
        mut measure: impl FnMut(&mut Self, Side, Disk) -> Result<Vec<Sample>, Error>,
    ) -> Result<(), Error> {
        let mut kept = Vec::new();
        for _ in 0..self.plan.repeats {
            let mut allowance = self.allowance;
            let turns = allowance.round(self.plan.sides(), |side| self.turn(side, &mut measure))?;
            self.allowance = allowance;
            (self.results.runs).extend(turns.iter().map(|turn| turn.run.clone()));
            for turn in turns.into_iter().filter(|turn| turn.run.kept) {
                let side = turn.run.broker;
                kept.push(turn.run);
                (self.results).add(self.job, side, &turn.samples, &Basis::of(&kept));
                for doubt in turn.doubts {
                    self.warn(side, &doubt);
                }
            }
            self.save()?;
        }
        Ok(())
    }

    fn turn(
        &mut self,
        side: Side,
        measure: &mut impl FnMut(&mut Self, Side, Disk) -> Result<Vec<Sample>, Error>,
    ) -> Result<Turn, Error> {
        let usual = self.usual_disk()?;
        let mut disk = self.read_disk()?;
        for _ in 1..READINGS_BEFORE_A_RUN {
            if disk.disturbance(usual).is_some() {
                disk = self.read_disk()?;
            }
        }
        self.notes = Default::default();
        let began = Instant::now();
        let samples = measure(self, side, disk)?;
        let mut notes = mem::take(&mut self.notes);
        let observed = notes.observed;
        if observed.cut_short_s.is_some() {
            let doubt = "a run ended early, at --max-disk or half the free space";
            notes.doubts.push(doubt.to_owned());
        }
        let run = Run {
            workload: self.job.trial.name.to_owned(),
            shape: self.job.shape.name.to_owned(),
            broker: side,
            measured_s: (observed.cut_short_s).unwrap_or(self.plan.load_duration().as_secs_f64()),
            disk,
            steal_percent: observed.steal_percent(),
            compiling_percent: (side == Side::Kafka).then(|| observed.compiling_percent()),
            disturbance: disk.disturbance(usual).or(observed.disturbance()),
            kept: true,
        };
        self.tell_samples(side, &samples);
        tell_conditions(&run, &notes.doubts);
        Ok(Turn {
            run,
            samples,
            doubts: notes.doubts,
            took: began.elapsed(),
        })
    }

    /// The rate of which offered rates are shares. It is the same for every shape.
    pub(super) fn reference_mb_per_s(&mut self) -> Result<f64, Error> {
        if let Some(bytes_per_s) = self.plan.disk_rate {
            return Ok(bytes_per_s as f64 / 1e6);
        }
        self.usual_disk()?;
        let first = Disk::median(&self.disk_readings[..FIRST_READINGS]);
        Ok(first.expect("there are first readings").mb_per_s)
    }

    fn usual_disk(&mut self) -> Result<Disk, Error> {
        while self.disk_readings.len() < FIRST_READINGS {
            self.read_disk()?;
        }
        Ok(Disk::median(&self.disk_readings).expect("there are first readings"))
    }

    fn read_disk(&mut self) -> Result<Disk, Error> {
        let (folder, run) = (&self.plan.penstock.dir, self.plan.load_duration());
        let probe = |duration| Probe::new(folder, duration, self.max_disk, self.stop);
        let small = probe(run / 80)?;
        let writes = small.zeroed()?.map_or_else(|| small.growing(), Ok)?;
        let disk = Disk {
            mb_per_s: probe(run / 25)?.buffered()?.bytes_per_s / 1e6,
            write_p50_ms: writes.latency_us.p50 as f64 / 1e3,
            write_p99_ms: writes.latency_us.p99 as f64 / 1e3,
        };
        sync_file_system(folder)?;
        self.disk_readings.push(disk);
        Ok(disk)
    }
}

fn tell_conditions(run: &Run, doubts: &[String]) {
    let mut parts = vec![
        format!("disk {} MB/s", number(run.disk.mb_per_s)),
        format!("its p99 {} ms", number(run.disk.write_p99_ms)),
        format!("steal {}%", number(run.steal_percent)),
    ];
    parts.extend((run.compiling_percent).map(|percent| format!("compilers {}%", number(percent))));
    parts.extend(run.is_cold().then(|| "the JVM is cold".to_owned()));
    parts.extend(
        run.disturbance
            .iter()
            .map(|why| format!("disturbed: {why}")),
    );
    parts.extend_from_slice(doubts);
    tell(&format!("    {}", parts.join("; ")));
}

#[cfg(test)]
mod tests {
    use super::super::conditions::tests::sound;
    use super::*;

    /// Each letter of `script` is a run of a second that is sound, `d`isturbed or `c`old. Gives the
    /// initials of the brokers that ran, in capitals where the run was kept.
    fn round(allowance: &mut Allowance, script: &str) -> String {
        let mut script = script.chars();
        let take_turn = |side| {
            let mut run = sound(side);
            match script.next().expect("no more runs than the script has") {
                'd' => run.disturbance = Some(String::new()),
                'c' => run.compiling_percent = Some(10.0),
                _ => {}
            }
            Ok(Turn {
                run,
                samples: Vec::new(),
                doubts: Vec::new(),
                took: Duration::from_secs(1),
            })
        };
        let turns = allowance.round(&[Side::Penstock, Side::Kafka], take_turn);
        let initial = |Turn { run, .. }| match (run.broker, run.kept) {
            (Side::Penstock, true) => 'P',
            (Side::Penstock, false) => 'p',
            (Side::Kafka, true) => 'K',
            (Side::Kafka, false) => 'k',
        };
        turns.unwrap().into_iter().map(initial).collect()
    }

    #[test]
    fn a_disturbed_run_of_either_broker_repeats_both_until_the_retries_are_spent() {
        let mut allowance = Allowance {
            retries: 3,
            ..Allowance::default()
        };
        assert_eq!(round(&mut allowance, ".."), "PK");
        assert_eq!(round(&mut allowance, "d..d.."), "pkpkPK");
        assert_eq!(round(&mut allowance, "dddd"), "pkPK");
        assert_eq!(round(&mut allowance, "dd"), "PK");
    }

    #[test]
    fn a_run_on_a_cold_jvm_is_warm_up_until_that_time_is_spent() {
        let mut allowance = Allowance {
            retries: 1,
            jvm_warmup: Duration::from_millis(3500),
        };
        assert_eq!(round(&mut allowance, ".cc."), "PkkK");
        assert_eq!(round(&mut allowance, ".cc"), "PkK");
        assert_eq!(allowance.retries, 1);
    }
}
