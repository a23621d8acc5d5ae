//! A crash or a fault at every I/O step of compaction beside appends and a reader.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::{Either, join, select};
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Drive, Executor, Fault, SimDisk};
use penstock_engine::{Error, FlushPolicy, LeaderEpoch, Log, Offset, Store, StoreConfig};

use super::model::{Model, consume};
use super::{compacted, eager};
use crate::fixture::{Case, END, FOLDER, NAME, TOPIC, each_seed, ms};

#[derive(Clone, Copy)]
enum Script {
    Workload,
    /// Recovers, and compacts until only the last values are left.
    Finish,
}

struct Machine {
    drive: Drive,
    flush: FlushPolicy,
    rng: RefCell<Rng>,
    model: RefCell<Model>,
    epoch: Cell<i32>,
    synced: Cell<Offset>,
}

impl Machine {
    async fn process(self: Rc<Self>, script: Script) -> Result<(), Error> {
        let mut limits = StoreConfig::default();
        // Room for eight of the twelve keys, and one descriptor, so that readers open files anew.
        (limits.compaction_bytes, limits.max_open_segments) = (200, 1);
        limits.journal_bytes = 32 << 10;
        let store = Store::new(self.drive.attach(), "/".into(), limits).await;
        match select(pin!(self.follow(script, &store)), pin!(store.run())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => unreachable!("a store runs for ever"),
        }
    }

    async fn follow(&self, script: Script, store: &Store<SimDisk>) -> Result<(), Error> {
        let (disk, mut config) = (store.disk(), compacted(600, eager()));
        config.flush = self.flush;
        let log = store.open(NAME, TOPIC, self.next_epoch(), config).await?;
        assert!(log.ends().log_end_offset >= self.synced.get());
        self.model.borrow_mut().cut(log.ends().log_end_offset);
        let work = async {
            match script {
                Script::Workload => self.workload(disk, &log).await,
                Script::Finish => self.finish(disk, &log).await,
            }
            log.close();
        };
        let note_synced = || self.synced.set(log.ends().synced);
        join(log.run(note_synced), work).await.0
    }

    fn next_epoch(&self) -> LeaderEpoch {
        self.epoch.update(|epoch| epoch + 1);
        LeaderEpoch(self.epoch.get())
    }

    async fn workload(&self, disk: &SimDisk, log: &Log<SimDisk>) {
        for _ in 0..3 {
            let epoch = self.next_epoch();
            for _ in 0..9 {
                let mut model = self.model.borrow_mut();
                model.append_any(log, epoch, &mut self.rng.borrow_mut());
            }
            let read = async {
                if let Ok(found) = consume(disk, log, log.last_stable(log.ends().held)).await {
                    self.model.borrow().check_genuine(&found);
                }
            };
            join(compact(disk, log), read).await;
        }
    }

    async fn finish(&self, disk: &SimDisk, log: &Log<SimDisk>) {
        let model = self.model.take();
        let checked = model.check(disk, log).await;
        checked.unwrap();
        self.model.replace(model);
        let epoch = self.next_epoch();
        self.model.borrow_mut().end_transactions(log, epoch);
        for _ in 0..3 {
            compact(disk, log).await;
        }
        let found = consume(disk, log, END).await.unwrap();
        assert_eq!(found, self.model.borrow().last_values(END));
    }
}

async fn compact(disk: &SimDisk, log: &Log<SimDisk>) {
    while log.is_open() && log.ends().held < log.ends().log_end_offset {
        disk.sleep(ms(2)).await;
    }
    disk.sleep(ms(2)).await;
    log.compact(END);
    while log.is_open() && log.is_compacting() {
        disk.sleep(ms(2)).await;
    }
    log.note_compacted_everywhere(log.cleanup().compacted);
}

struct Run(Rc<Machine>, Executor);

impl Run {
    fn new(seed: u64, flush: FlushPolicy) -> Run {
        let executor = Executor::default();
        let machine = Machine {
            drive: Drive::new(executor.clock(), seed),
            flush,
            rng: RefCell::new(Rng::with_seed(seed)),
            model: RefCell::default(),
            epoch: Cell::default(),
            synced: Cell::default(),
        };
        Run(Rc::new(machine), executor)
    }

    /// Runs a process until it has submitted `steps` operations, and kills it.
    fn play(&self, script: Script, steps: u64) -> Result<(), Error> {
        let (drive, executor) = (&self.0.drive, &self.1);
        let before = drive.counts().steps;
        let task = executor.spawn(self.0.clone().process(script));
        executor.run_until(|| task.is_finished() || drive.counts().steps - before >= steps);
        drive.kill();
        match task.is_finished() {
            true => executor.block_on(task),
            false => Ok(()),
        }
    }

    /// Cuts the power during a recovery.
    fn interrupt_recovery(&self, steps: u64) {
        let (drive, executor) = (self.0.drive.clone(), &self.1);
        let before = drive.counts().steps;
        let disk = drive.attach();
        let task = executor.spawn(async move {
            let store = Store::new(disk, "/".into(), StoreConfig::default()).await;
            let opened = store.open(NAME, TOPIC, LeaderEpoch(i32::MAX), compacted(600, eager()));
            opened.await.unwrap();
        });
        executor.run_until(|| task.is_finished() || drive.counts().steps - before >= steps);
        drive.cut_power();
    }
}

fn at_every_step(seed_base: u64, flush: FlushPolicy, failure: impl Fn(&Run, u64)) {
    each_seed(1, |seed| {
        let seed = seed * 10 + seed_base;
        let whole = Run::new(seed, flush);
        whole.play(Script::Workload, u64::MAX).unwrap();
        for step in 1..=whole.0.drive.counts().steps {
            let _case = Case(format!("step {step}"));
            let run = Run::new(seed, flush);
            failure(&run, step);
            run.interrupt_recovery(Rng::with_seed(seed ^ step << 32).u64(1..40));
            run.play(Script::Finish, u64::MAX).unwrap();
            let names = run.0.drive.names(FOLDER);
            assert!(!names.iter().any(|it| it.ends_with(".tmp")), "{names:?}");
        }
    });
}

fn cut_power(run: &Run, step: u64) {
    run.play(Script::Workload, step).unwrap();
    run.0.drive.cut_power();
}

fn fail(run: &Run, step: u64, fault: Fault) {
    run.0.drive.fail_step(step, fault);
    if let Err(error) = run.play(Script::Workload, u64::MAX) {
        assert!(!matches!(error, Error::Damaged { .. }), "{error}");
    }
    run.0.drive.forget_faults();
}

#[test]
fn the_last_values_survive_a_power_cut_at_any_step() {
    at_every_step(0, FlushPolicy::ALWAYS, cut_power);
}

#[test]
fn no_record_goes_in_favour_of_one_that_a_power_cut_can_take() {
    at_every_step(1, FlushPolicy::NEVER, cut_power);
}

#[test]
fn the_last_values_survive_a_kill_at_any_step() {
    let kill = |run: &Run, step| run.play(Script::Workload, step).unwrap();
    at_every_step(2, FlushPolicy::ALWAYS, kill);
}

#[test]
fn the_last_values_survive_an_io_error_at_any_step() {
    at_every_step(3, FlushPolicy::ALWAYS, |run, at| fail(run, at, Fault::Io));
}

#[test]
fn the_last_values_survive_a_lack_of_space_at_any_step() {
    at_every_step(4, FlushPolicy::ALWAYS, |run, at| {
        fail(run, at, Fault::NoSpace)
    });
}
