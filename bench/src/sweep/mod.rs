//! Crosses lists of settings, and measures what each combination costs and can lose.
//!
//! Every setting has its first run before any has its second, so a machine that drifts affects
//! all alike. Results are saved after each run, and survive any end of the sweep.

mod advice;
mod crossing;
mod csv;
mod files;
mod floor;
mod histograms;
mod loss;
mod page;
mod plan;
mod power_cut;
mod results;
mod scenario;
mod setting;
mod text;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use humantime::format_duration;

use self::floor::Floor;
use self::histograms::HistogramLog;
use self::plan::Plan;
use self::power_cut::Disks;
pub use self::results::Findings;
pub use self::scenario::Scenario;
pub(crate) use self::setting::Labels;
use self::setting::Setting;
use crate::cluster::TopicDefaults;
use crate::error::{During, Error};
use crate::lab::{Remarks, Target, raise_open_files_limit};
use crate::load::Pass;
use crate::measure::{FileSystem, cpu_seconds};
use crate::report::{FORMAT_VERSION, Folder, Origin};

/// What starting brokers and reading back are taken to add to a run, until one has been timed.
const OVERHEAD: Duration = Duration::from_secs(1);

const MIN_INSYNC: &str = "min.insync.replicas";

/// A sweep that is ready to run.
pub struct Sweep {
    scenario: Scenario,
    plan: Plan,
    floor: Floor,
    target: Target,
    folder: Folder,
    findings: Findings,
    histograms: HistogramLog,
}

impl Sweep {
    /// Checks every combination. Brokers that the lab starts are at least as many as the replicas.
    /// Results go in the folder `out`.
    pub fn new(
        scenario: Scenario,
        target: Target,
        out: PathBuf,
        origin: Origin,
    ) -> Result<Sweep, Error> {
        let mut plan = scenario.plan(None)?;
        for setting in &plan.settings {
            target_for(&target, setting).map_err(|error| Error::Options(scenario.blame(&error)))?;
        }
        let mut findings = Findings {
            version: FORMAT_VERSION,
            kind: "sweep".to_owned(),
            origin,
            bootstrap: None,
            file_system: None,
            io_backend: None,
            repeats: plan.repeats,
            duration_s: plan.base.duration.as_secs_f64(),
            rows: Vec::new(),
            recommendation: None,
            warnings: Vec::new(),
            failures: Vec::new(),
        };
        let mut floor = Floor::default();
        match &target {
            Target::Own(launch) => {
                let mut overrides = launch.overrides.iter().rev();
                let given = overrides.find(|(key, _)| key == MIN_INSYNC);
                plan.keep_min_insync(given.map(|(_, value)| value));
                let file_system = FileSystem::under(&launch.dir)?;
                plan.base.max_disk = file_system.budget(plan.base.max_disk);
                findings.warnings.extend(file_system.caveat(&launch.dir));
                findings.file_system = Some(file_system.kind);
                if plan.cuts_power {
                    Disks::mount(launch)?;
                }
            }
            Target::Running { .. } if plan.cuts_power => {
                let text = "the power can be cut only to brokers that the lab starts";
                return Err(Error::Options(text.to_owned()));
            }
            Target::Running {
                bootstrap,
                connector,
                pids,
            } => {
                pids.iter()
                    .try_for_each(|&pid| cpu_seconds(pid).map(drop))?;
                let defaults = TopicDefaults::of(bootstrap, connector)?;
                plan = scenario.plan(Some(&defaults))?;
                plan.keep_min_insync(defaults.durability.get(MIN_INSYNC));
                floor = Floor::new(&defaults, &scenario);
                if floor.keeps_replication {
                    findings.warn(format!(
                        "the cluster doesn't tell its default replication factor, so {} is \
                         measured; choose with --replicas",
                        defaults.replicas
                    ));
                }
                findings.bootstrap = Some(bootstrap.clone());
                if plan
                    .settings
                    .iter()
                    .any(|setting| setting.flush_ms.is_some())
                {
                    let caveat = "Apache Kafka applies flush.ms only if log.flush.scheduler.interval.ms is set";
                    findings.warn(caveat.to_owned());
                }
            }
        }
        raise_open_files_limit();
        let (folder, histograms) = (Folder::open(&out)?, HistogramLog::new());
        Ok(Sweep {
            scenario,
            plan,
            floor,
            target,
            folder,
            findings,
            histograms,
        })
    }

    /// Runs until it is done or `stop` is raised, with progress on stderr. A setting that fails
    /// isn't run again, and [`Findings::verify`] names it.
    pub fn run(mut self, stop: &AtomicBool) -> Result<Findings, Error> {
        let settings = std::mem::take(&mut self.plan.settings);
        let (labels, total) = (
            Labels::among(&settings),
            settings.len() as u32 * self.plan.repeats,
        );
        let (began, mut longest, mut failed) = (Instant::now(), Duration::ZERO, Vec::new());
        for (done, setting) in (0..total).zip(settings.iter().cycle()) {
            let elapsed = began.elapsed();
            let allowed = self
                .plan
                .time_limit
                .map_or(Duration::MAX, |limit| limit.saturating_sub(elapsed));
            if allowed < longest {
                let left = total - done;
                self.findings.warn(format!(
                    "the time limit left out the last {left} of {total} runs"
                ));
                break;
            } else if failed.contains(&setting) {
                continue;
            }
            let guess = self.plan.base.warmup + self.plan.base.duration + OVERHEAD;
            let left = (elapsed.checked_div(done).unwrap_or(guess) * (total - done)).min(allowed);
            let left = format_duration(Duration::from_secs(left.as_secs().max(1)));
            let name = labels.without(setting, &["rate"]);
            let progress = format!("{} of {total}, about {left} left: {name}", done + 1);
            let label = labels.of(setting);
            match self.measure(setting, &label, progress.trim_end(), stop) {
                Ok(()) => self.save()?,
                Err(_) if stop.load(Relaxed) => {
                    self.findings.failures.push(Error::Interrupted.to_string());
                    break;
                }
                Err(error) => {
                    self.findings
                        .fail(setting, format!("{label}: {}", self.scenario.blame(&error)));
                    failed.push(setting);
                    // What fails the very first run is unlikely to spare the others.
                    if done == 0 {
                        break;
                    }
                }
            }
            longest = longest.max(began.elapsed() - elapsed);
        }
        if let Some(budget) = self.plan.p99.filter(|_| !stop.load(Relaxed)) {
            self.recommend(budget);
        }
        self.save()?;
        Ok(self.findings)
    }

    fn measure(
        &mut self,
        setting: &Setting,
        label: &str,
        progress: &str,
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        let (workload, mut remarks) = (setting.workload(&self.plan.base), Remarks::default());
        let pass = Pass::new(&workload, setting.acks, progress);
        let target = target_for(&self.target, setting)?;
        let outcome = target.run(pass, &mut remarks, stop);
        self.findings.io_backend = remarks.io_backend.or(self.findings.io_backend.take());
        remarks
            .warnings
            .into_iter()
            .for_each(|warning| self.findings.warn(warning));
        let outcome = outcome?;
        for cause in outcome.errors.keys() {
            self.findings
                .warn(format!("{label}: records failed: {cause}"));
        }
        let row = self.findings.add(setting, &workload, &outcome);
        self.histograms
            .add(row, label, &outcome)
            .during("encode a histogram")?;
        outcome.verify()?;
        match target {
            Target::Own(launch) if self.plan.cuts_power => {
                let label = &format!("a power cut after {progress}");
                let crash_loss = Disks::mount(&launch)?.cut_under(Pass { label, ..pass }, stop)?;
                self.findings.rows[row - 1].add_power_cut(crash_loss)
            }
            _ => Ok(()),
        }
    }

    fn recommend(&mut self, budget: Duration) {
        let findings = &mut self.findings;
        let base = &self.plan.base;
        match advice::advise(&findings.rows, budget, base, &self.target, &self.floor) {
            Ok(advice) => findings.recommendation = Some(advice),
            Err(failure) => findings.failures.push(failure),
        }
    }

    fn save(&self) -> Result<(), Error> {
        self.folder.save_json(&self.findings)?;
        self.folder.save("latency.hlog", &self.histograms.text)?;
        self.findings.render(&self.folder)
    }
}

fn target_for(target: &Target, setting: &Setting) -> Result<Target, Error> {
    let mut target = target.clone();
    match (&mut target, setting.broker.keys().next()) {
        (Target::Own(launch), _) => {
            launch.brokers = launch.brokers.max(setting.replicas);
            let mut keys = launch.overrides.iter().map(|(key, _)| key);
            if let Some(key) = keys.find(|key| setting.broker.contains_key(*key)) {
                return Err(Error::Options(format!(
                    "--override cannot set {key}, which the sweep varies"
                )));
            }
            launch.overrides.extend(setting.broker.clone());
            launch.keep_data = false;
            launch.validate()?;
        }
        (Target::Running { .. }, Some(key)) => {
            return Err(Error::Options(format!(
                "{key} can't be set on a broker that is already running"
            )));
        }
        (Target::Running { .. }, None) => {}
    }
    Ok(target)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Launch;

    #[test]
    fn an_override_of_a_varied_setting_is_refused() {
        let mut launch = Launch::new(PathBuf::new(), PathBuf::new());
        launch.overrides.push(("num.shards".into(), "3".into()));
        let target = Target::Own(launch);
        let varying = |key| {
            let mut scenario = Scenario::default();
            scenario.set(key, "1, 2").unwrap();
            let plan = scenario.plan(None).unwrap();
            target_for(&target, &plan.settings[0]).map(drop)
        };
        varying("num.partitions").unwrap();
        let text = varying("num.shards").unwrap_err().to_string();
        assert!(text.contains("--override cannot set num.shards"), "{text}");
    }
}
