//! The thread that watches a pass: it takes readings at the window's edges, shows progress and
//! turns the stop flag into an abort.
//!
//! Records and CPU time are read together, so their ratio holds even if a reading is late.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::pass::Pass;
use super::window::{SWEEP_NS, Window};
use crate::cluster::{MetricsListener, Topic};
use crate::error::Error;
use crate::measure::{compiler_seconds, cpu_seconds, resident_bytes, stolen_seconds};
use crate::workload::Acks;

/// What happened within the window.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub(crate) seconds: f64,
    pub(crate) records: u64,
    pub(crate) broker_cpu_s: f64,
    /// The part of the brokers' time that went to a JVM's compilers.
    pub(crate) compiler_cpu_s: f64,
    pub(crate) generator_cpu_s: f64,
    /// What a hypervisor withheld from the average CPU.
    pub(crate) stolen_s: f64,
    /// Where the brokers count them.
    pub(crate) syncs: Option<u64>,
    /// The most that was seen.
    pub(crate) broker_resident_bytes: u64,
}

impl Reading {
    /// The CPU times so far, of these brokers, this process and the machine.
    pub(crate) fn of_processes(broker_pids: &[u32]) -> Result<Reading, Error> {
        let broker_cpu_s = broker_pids.iter().map(|&pid| cpu_seconds(pid));
        Ok(Reading {
            broker_cpu_s: broker_cpu_s.sum::<Result<_, _>>()?,
            generator_cpu_s: cpu_seconds(std::process::id())?,
            compiler_cpu_s: compiler_seconds(broker_pids),
            stolen_s: stolen_seconds(),
            ..Reading::default()
        })
    }

    pub(crate) fn since(self, first: Reading) -> Reading {
        Reading {
            seconds: self.seconds - first.seconds,
            records: self.records.saturating_sub(first.records),
            broker_cpu_s: self.broker_cpu_s - first.broker_cpu_s,
            compiler_cpu_s: (self.compiler_cpu_s - first.compiler_cpu_s).max(0.0),
            generator_cpu_s: self.generator_cpu_s - first.generator_cpu_s,
            stolen_s: (self.stolen_s - first.stolen_s).max(0.0),
            syncs: (self.syncs.zip(first.syncs)).map(|(last, first)| last.saturating_sub(first)),
            broker_resident_bytes: self.broker_resident_bytes,
        }
    }
}

pub(super) struct Observer<'a> {
    pass: Pass<'a>,
    window: &'a Window,
    stop: &'a AtomicBool,
    bar: ProgressBar,
    resident_bytes: u64,
}

impl<'a> Observer<'a> {
    pub(super) fn new(pass: Pass<'a>, window: &'a Window, stop: &'a AtomicBool) -> Observer<'a> {
        let label = match pass.pace.map(|pace| pace.records_per_s) {
            Some(rate) => format!("{} at {rate:.0} records/s", pass.label),
            None => format!("{} at the top rate", pass.label),
        };
        if !io::stderr().is_terminal() {
            // A closed pipe must not stop the run before it has cleared up.
            let _ = writeln!(io::stderr(), "measuring {label}");
        }
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {msg}");
        let bar = ProgressBar::new(window.end())
            .with_style(style.expect("the template is valid").progress_chars("=> "))
            .with_prefix(label)
            .with_finish(ProgressFinish::AndClear);
        Observer {
            pass,
            window,
            stop,
            bar,
            resident_bytes: 0,
        }
    }

    /// Returns when the window has ended, or early with a meaningless reading after an abort.
    pub(super) fn measure(&mut self, topic: &mut Topic) -> Result<Reading, Error> {
        self.await_edge("warming up", Window::start)?;
        self.resident_bytes = 0;
        let first = self.read(topic)?;
        self.await_edge("measuring", Window::end)?;
        let last = self.read(topic)?;
        self.bar.set_message("reading back");
        Ok(last.since(first))
    }

    pub(super) fn await_edge(
        &mut self,
        phase: &'static str,
        edge: fn(&Window) -> u64,
    ) -> Result<(), Error> {
        self.bar.set_message(phase);
        loop {
            let left_ns = edge(self.window).saturating_sub(self.window.now());
            if left_ns == 0 || self.window.is_aborted() {
                return Ok(());
            }
            self.sample_memory()?;
            self.pause(left_ns.min(2 * SWEEP_NS));
        }
    }

    fn read(&mut self, topic: &mut Topic) -> Result<Reading, Error> {
        if self.window.is_aborted() {
            return Ok(Reading::default());
        }
        let records = match self.pass.acks {
            // What was sent may still be in a socket's buffer, so the broker is asked.
            Acks::None => topic.stored_records()?,
            Acks::Leader | Acks::All => self.window.acknowledged.load(Relaxed),
        };
        let seconds = self.window.now() as f64 / 1e9;
        let processes = Reading::of_processes(self.pass.broker_pids)?;
        Ok(Reading {
            seconds,
            records,
            broker_resident_bytes: self.sample_memory()?,
            syncs: MetricsListener::total_syncs(self.pass.metrics),
            ..processes
        })
    }

    fn sample_memory(&mut self) -> Result<u64, Error> {
        let each = self.pass.broker_pids.iter().map(|&pid| resident_bytes(pid));
        self.resident_bytes = self.resident_bytes.max(each.sum::<Result<_, _>>()?);
        Ok(self.resident_bytes)
    }

    /// Waits for every thread, and returns what each made.
    pub(super) fn join<T>(&self, threads: Vec<ScopedJoinHandle<'_, T>>) -> Vec<T> {
        while !threads.iter().all(ScopedJoinHandle::is_finished) {
            self.pause(SWEEP_NS / 5);
        }
        let results = threads.into_iter().map(ScopedJoinHandle::join);
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    }

    fn pause(&self, time_ns: u64) {
        self.bar.set_length(self.window.end());
        self.bar.set_position(self.window.now());
        thread::park_timeout(Duration::from_nanos(time_ns));
        if self.stop.load(Relaxed) && !self.window.is_aborted() {
            self.window.abort();
        }
    }
}
