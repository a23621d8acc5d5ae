//! Running brokers, for one turn: their topics, their passes, and what was noticed meanwhile.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::conditions::Observed;
use super::load_plan::Load;
use super::pause::pause;
use crate::cluster::{Cluster, Topic};
use crate::error::Error;
use crate::load::{Outcome, Pass};
use crate::measure::compiler_seconds;

/// A JVM has rested once its compilers run for under a tenth of one such step.
const REST_STEP: Duration = Duration::from_millis(200);

pub(super) struct Testbed<'a> {
    pub(super) cluster: &'a Cluster,
    /// They are deleted when the turn ends.
    pub(super) topics: Vec<Topic>,
    pub(super) label: String,
    pub(super) stop: &'a AtomicBool,
    /// The most that a JVM rests before a pass. Zero for Penstock.
    pub(super) longest_rest: Duration,
    pub(super) notes: &'a mut Notes,
}

/// What was noticed during the measured passes of one run.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) observed: Observed,
    pub(super) doubts: Vec<String>,
}

impl Testbed<'_> {
    /// Runs `load` on a new topic, which lasts for the turn. Any failed record is an error.
    pub(super) fn run(&mut self, load: &Load) -> Result<Outcome, Error> {
        let mut topic = self.create(load)?;
        let outcome = self.run_on(&mut topic, load);
        self.topics.push(topic);
        outcome
    }

    /// The caller adds it to `topics` when it is done with it.
    pub(super) fn create(&self, load: &Load) -> Result<Topic, Error> {
        let mut topic = Topic::new(&self.cluster.bootstrap());
        topic.connector = self.cluster.connector();
        topic.create(&load.workload, self.stop)?;
        self.rest().map(|()| topic)
    }

    /// Lets a JVM compile what the last load and the new topic have made hot. Under load its
    /// compilers get too little of the CPUs to catch up.
    fn rest(&self) -> Result<(), Error> {
        let (pids, began) = (self.cluster.pids(), Instant::now());
        while began.elapsed() < self.longest_rest {
            let before = compiler_seconds(&pids);
            pause(REST_STEP, self.stop)?;
            if compiler_seconds(&pids) - before < REST_STEP.as_secs_f64() / 10.0 {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn run_on(&mut self, topic: &mut Topic, load: &Load) -> Result<Outcome, Error> {
        let outcome = self.unmeasured(topic, load)?;
        (self.notes.observed).add(&outcome.reading, outcome.hit_disk_limit);
        if !outcome.rate_met(&load.workload) {
            self.doubt("a run did not meet its offered rate");
        }
        if outcome.generator_limited {
            self.doubt("the load generator limited a run's rate");
        }
        Ok(outcome)
    }

    /// As [`Testbed::run_on`], for a pass whose speed doesn't matter.
    pub(super) fn unmeasured(&self, topic: &mut Topic, load: &Load) -> Result<Outcome, Error> {
        let broker_pids = self.cluster.pids();
        let mut pass = Pass::new(&load.workload, load.acks, &self.label);
        pass.broker_pids = &broker_pids;
        if let Some(pace) = &mut pass.pace {
            pace.burst = load.burst;
        }
        let outcome = pass.run(topic, self.stop)?;
        outcome.verify()?;
        if let Some((cause, records)) = outcome.errors.first_key_value() {
            return Err(Error::Broker(format!("{records} records failed: {cause}")));
        }
        Ok(outcome)
    }

    pub(super) fn doubt(&mut self, doubt: &str) {
        self.notes.doubts.push(doubt.to_owned());
    }
}
