//! Crashes, and failed operations, at every I/O step of one workload under each flush policy.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{Either, join, select};
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Drive, Executor, Fault, SimDisk};
use penstock_engine::{Error, FlushPolicy, Log, LogConfig, Store, StoreConfig};

use crate::fixture::{Case, END, NAME, TOPIC, config, each_seed, ms, read_log};
use crate::history::History;

/// A process's part in a run. It ends at the first error.
#[derive(Clone, Copy)]
enum Script {
    /// Appends, rolls, checkpoints, retention, a close, a truncation, and more appends.
    Workload,
    /// Recovers, checks, and appends a little.
    Resume,
    /// Recovers and checks.
    Check,
}

/// What outlives the processes of one run.
struct Machine {
    drive: Drive,
    config: LogConfig,
    record_bytes: usize,
    journal: Journal,
    rng: RefCell<Rng>,
    history: RefCell<History>,
    has_journaled: Cell<bool>,
    has_buffered: Cell<bool>,
    open: RefCell<Option<Rc<Log<SimDisk>>>>,
}

impl Machine {
    async fn process(self: Rc<Self>, script: Script) -> Result<(), Error> {
        let mut limits = StoreConfig::default();
        (limits.checkpoint_interval, limits.max_open_segments) = (ms(30), 2);
        limits.journal_bytes = self.journal.bytes;
        if self.journal.writes_behind {
            limits.write_behind_rate = 0;
        }
        limits.piece_bytes = (self.record_bytes as u32).try_into().unwrap();
        let store = Store::new(self.drive.attach(), "/".into(), limits).await;
        match select(pin!(self.follow(script, &store)), pin!(store.run())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => unreachable!("a store runs for ever"),
        }
    }

    async fn follow(&self, script: Script, store: &Store<SimDisk>) -> Result<(), Error> {
        let disk = store.disk();
        let resume = async |log: &Log<SimDisk>| {
            self.traffic(disk, log, 4).await;
            log.abandon();
        };
        match script {
            Script::Check => self.with_log(store, async |log| log.abandon()).await,
            Script::Resume => self.with_log(store, resume).await,
            Script::Workload => {
                self.with_log(store, async |log| self.first_life(disk, log).await)
                    .await?;
                self.truncate(store).await?;
                self.with_log(store, resume).await?;
                // The journal now has the records that this cuts.
                self.truncate(store).await?;
                self.with_log(store, resume).await?;
                let is_used = store.counters().journal_writes > 0;
                self.has_journaled.update(|has| has || is_used);
                self.has_buffered.set(store.counters().buffered_batches > 0);
                Ok(())
            }
        }
    }

    async fn first_life(&self, disk: &SimDisk, log: &Log<SimDisk>) {
        // This producer's only batch goes with the first segment.
        self.history.borrow_mut().append(log, 9, self.record_bytes);
        self.traffic(disk, log, 7).await;
        disk.sleep(ms(20)).await;
        log.apply_retention(END);
        self.traffic(disk, log, 3).await;
        disk.sleep(ms(45)).await;
        log.apply_retention(END);
        self.traffic(disk, log, 5).await;
        log.close();
    }

    async fn traffic(&self, disk: &SimDisk, log: &Log<SimDisk>, batches: usize) {
        for _ in 0..batches {
            let mut rng = self.rng.borrow_mut().fork();
            let size = rng.usize(self.record_bytes / 2..self.record_bytes);
            self.history.borrow_mut().append(log, rng.i64(1..3), size);
            // A batch is buffered only if no roll or sync is still under way before it.
            let pause = if self.journal.writes_behind {
                1500
            } else {
                400
            };
            disk.sleep(Duration::from_micros(rng.u64(..3) * pause))
                .await;
        }
    }

    async fn truncate(&self, store: &Store<SimDisk>) -> Result<(), Error> {
        let (kept, offset) = {
            let mut history = self.history.borrow_mut();
            let Some(kept) = history.entries.len().checked_sub(4) else {
                return Ok(());
            };
            history.begin_truncation(kept);
            (kept, history.entries[kept].place.next_offset + -1)
        };
        store.truncate(NAME, TOPIC, offset).await?;
        self.history.borrow_mut().entries.truncate(kept);
        Ok(())
    }

    /// Opens the log, checks all that it has against the history, and runs it beside `script`.
    async fn with_log(
        &self,
        store: &Store<SimDisk>,
        script: impl AsyncFnOnce(&Log<SimDisk>),
    ) -> Result<(), Error> {
        let (disk, epoch) = (store.disk(), self.history.borrow().epoch);
        let log = Rc::new(store.open(NAME, TOPIC, epoch, self.config.clone()).await?);
        self.history.borrow_mut().recovered(&log);
        self.history.borrow_mut().epoch.0 += 1;
        self.open.replace(Some(log.clone()));

        let found = read_log(disk, &log).await?;
        let expected = self.history.borrow().bytes_from(log.ends().start);
        assert!(
            found == expected,
            "the log's bytes aren't those that were appended"
        );

        let on_held = || {
            self.history
                .borrow_mut()
                .holds
                .push((disk.now(), log.ends().held))
        };
        let run = async {
            let outcome = log.run(on_held).await;
            // A log that stopped did so no earlier than it last held something.
            let last_hold = self.history.borrow().holds.last().map(|hold| hold.0);
            self.note_stop(last_hold.unwrap_or_default());
            outcome
        };
        join(run, script(&log)).await.0
    }

    fn note_stop(&self, now: Duration) {
        if let Some(log) = self.open.take() {
            self.history
                .borrow_mut()
                .stopped(log.ends(), self.config.flush, now);
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Journal {
    bytes: u64,
    writes_behind: bool,
}

/// The flush policy, the size of records, and the journal.
type Scenario = (FlushPolicy, usize, Journal);

struct Run {
    machine: Rc<Machine>,
    executor: Executor,
    rng: Rng,
}

impl Run {
    fn new(seed: u64, (flush, record_bytes, journal): Scenario) -> Run {
        let (executor, mut config) = (Executor::default(), config(flush, 8 * record_bytes as u32));
        config.retention_bytes = Some(record_bytes as u64 * 3);
        config.index_interval_bytes = record_bytes as u32;
        let machine = Rc::new(Machine {
            drive: Drive::new(executor.clock(), seed),
            config,
            record_bytes,
            journal,
            has_journaled: Cell::default(),
            has_buffered: Cell::default(),
            rng: RefCell::new(Rng::with_seed(seed)),
            history: RefCell::default(),
            open: RefCell::default(),
        });
        Run {
            machine,
            executor,
            rng: Rng::with_seed(!seed),
        }
    }

    /// Runs a process until it has submitted `steps` operations, and kills it. Gives its outcome
    /// if it ended before that.
    fn play(&self, script: Script, steps: u64) -> Option<Result<(), Error>> {
        let (drive, before) = (&self.machine.drive, self.machine.drive.counts());
        let task = self.executor.spawn(self.machine.clone().process(script));
        let is_over = || task.is_finished() || drive.counts().steps - before.steps >= steps;
        self.executor.run_until(is_over);
        self.machine.note_stop(self.executor.clock().now());
        drive.kill();
        if drive.counts().failed_syncs > before.failed_syncs {
            self.machine.history.borrow_mut().lose_cache();
        }
        task.is_finished().then(|| self.executor.block_on(task))
    }

    fn cut_power(&self) {
        self.machine.drive.cut_power();
        self.machine.history.borrow_mut().lose_cache();
    }

    /// Crashes a process in its recovery or soon after, and checks what the next one finds.
    fn crash_again_and_check(&mut self) {
        let steps = self.rng.u64(1..75);
        self.play(Script::Resume, steps).transpose().unwrap();
        self.cut_power();
        self.play(Script::Check, u64::MAX).unwrap().unwrap();
    }
}

#[derive(Clone, Copy, Debug)]
enum Failure {
    PowerCut,
    Kill,
    Fault(Fault),
}

fn at_every_step(failure: Failure, scenario: Scenario) {
    each_seed(3, |seed| {
        // Each test takes its own course through the workload.
        let course = format!("{failure:?}{scenario:?}")
            .bytes()
            .map(u64::from)
            .sum::<u64>();
        let seed = seed.wrapping_mul(100_003).wrapping_add(course);
        let whole = Run::new(seed, scenario);
        whole.play(Script::Workload, u64::MAX).unwrap().unwrap();
        assert!(!whole.machine.drive.names("/events-0")[0].contains("00000000000000000000"));
        assert_eq!(whole.machine.has_journaled.get(), scenario.2.bytes > 0);
        assert_eq!(whole.machine.has_buffered.get(), scenario.2.writes_behind);
        assert!(scenario.2.bytes == 0 || whole.machine.drive.counts().write_backs > 0);

        for step in 1..=whole.machine.drive.counts().steps {
            let _case = Case(format!("{failure:?} at step {step}"));
            let mut run = Run::new(seed, scenario);
            run.rng = Rng::with_seed(seed ^ step << 32);
            if let Failure::Fault(fault) = failure {
                run.machine.drive.fail_step(step, fault);
                if let Err(error) = run.play(Script::Workload, u64::MAX).unwrap() {
                    assert!(
                        matches!(
                            error,
                            Error::Io { .. } | Error::Sync { .. } | Error::Journal { .. }
                        ),
                        "{error}"
                    );
                }
            } else {
                run.play(Script::Workload, step).transpose().unwrap();
            }
            if let Failure::PowerCut = failure {
                run.cut_power();
            }
            run.crash_again_and_check();
        }
    });
}

macro_rules! under {
    ($name:ident, $messages:expr, $interval:expr, $record_bytes:expr, $journal_bytes:expr) => {
        under!(
            $name,
            $messages,
            $interval,
            $record_bytes,
            $journal_bytes,
            false
        );
    };
    ($name:ident, $messages:expr, $interval:expr, $record_bytes:expr, $journal_bytes:expr, $behind:expr) => {
        mod $name {
            use super::*;

            const JOURNAL: Journal = Journal {
                bytes: $journal_bytes,
                writes_behind: $behind,
            };
            const FLUSH: FlushPolicy = FlushPolicy {
                messages: $messages,
                interval: $interval,
            };

            #[test]
            fn a_power_cut_at_any_step_loses_no_more_than_the_policy_allows() {
                at_every_step(Failure::PowerCut, (FLUSH, $record_bytes, JOURNAL));
            }

            #[test]
            fn a_kill_at_any_step_loses_nothing_held_until_the_power_is_cut_too() {
                at_every_step(Failure::Kill, (FLUSH, $record_bytes, JOURNAL));
            }

            #[test]
            fn an_io_error_at_any_step_is_recovered_from() {
                at_every_step(Failure::Fault(Fault::Io), (FLUSH, $record_bytes, JOURNAL));
            }

            #[test]
            fn lack_of_space_at_any_step_is_recovered_from() {
                at_every_step(
                    Failure::Fault(Fault::NoSpace),
                    (FLUSH, $record_bytes, JOURNAL),
                );
            }
        }
    };
}

under!(always, Some(1), None, 250, 0);
under!(zero_interval, None, Some(Duration::ZERO), 250, 0);
under!(by_count, Some(5), None, 250, 0);
under!(by_time, None, Some(ms(4)), 250, 0);
under!(by_count_and_time, Some(7), Some(ms(2)), 250, 0);
under!(never, None, None, 250, 0);
// Only segments of this size have index files.
under!(by_count_with_index_files, Some(3), None, 11_000, 0);
// Each file of these journals takes three rounds, so they fill and are emptied several times.
under!(always_with_a_journal, Some(1), None, 250, 32 << 10);
under!(by_count_with_a_journal, Some(3), None, 250, 32 << 10);
under!(
    by_time_with_a_journal,
    None,
    Some(Duration::from_micros(200)),
    250,
    32 << 10
);
// The larger of these appends skip the journal, and the smaller ones use it.
under!(always_partly_with_a_journal, Some(1), None, 5_000, 64 << 10);
under!(always_writing_behind, Some(1), None, 250, 32 << 10, true);
under!(
    always_partly_writing_behind,
    Some(1),
    None,
    5_000,
    64 << 10,
    true
);
