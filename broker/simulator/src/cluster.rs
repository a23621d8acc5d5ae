//! `Cluster`, which holds all the state of one run, with its clock, random numbers and trace.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{Either, select};
use penstock_engine::disk::sim::{Executor, SimClock, Task};
use penstock_engine::disk::{Clock, Disk};
use penstock_metadata::{Command, NodeId};

use super::ms;
use super::plan::Plan;
use super::state::ledger::Ledger;
use super::state::network::Network;
use super::state::node::Node;
use super::state::quorum::Quorum;
use super::state::tasks::Tasks;

/// How long, in virtual time, a run waits for a condition before it fails.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(60);
/// Ends a run that spins without time passing.
const MAX_STEPS: u64 = 5_000_000;

/// What is done with a run's trace lines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trace {
    Off,
    Keep,
    Print,
}

impl Trace {
    /// `Print` if `PENSTOCK_TEST_TRACE` is set. The brokers' own log lines are then printed too.
    pub fn from_environment() -> Trace {
        if std::env::var_os("PENSTOCK_TEST_TRACE").is_none() {
            return Trace::Off;
        }
        let lines = tracing_subscriber::fmt().without_time().with_target(false);
        // This fails only if another test has set the same subscriber.
        let _ = lines.with_test_writer().try_init();
        Trace::Print
    }
}

/// The result of a run that passed.
#[derive(Default)]
pub(super) struct RunReport {
    /// How often each event happened, by its name.
    pub counts: BTreeMap<&'static str, u64>,
    pub trace: Vec<String>,
}

pub(super) struct Cluster {
    pub plan: Plan,
    pub nodes: Vec<Node>,
    pub network: Network,
    pub quorum: Quorum,
    /// One for each topic.
    pub ledgers: Vec<RefCell<Ledger>>,
    /// Whether the faults are over.
    pub is_healing: Cell<bool>,
    /// Whether the disks are about to be checked, so that no compaction or scrub may begin.
    pub is_final_check: Cell<bool>,
    /// Whether the devices' counters show writes completing, as those of a slow disk do.
    pub are_devices_writing: Cell<bool>,
    pub clock: SimClock,
    executor: Weak<Executor>,
    tasks: RefCell<Vec<Task<()>>>,
    rng: RefCell<Rng>,
    trace: Trace,
    report: RefCell<RunReport>,
}

impl Cluster {
    /// Starts the nodes, creates the topics, and plays `script` once all is in sync.
    pub fn run(
        plan: Plan,
        mut rng: Rng,
        trace: Trace,
        script: impl AsyncFnOnce(&Rc<Cluster>) + 'static,
    ) -> RunReport {
        let executor = Rc::new(Executor::default());
        let clock = executor.clock().clone();
        let cluster = Rc::new(Cluster {
            nodes: (1..=plan.nodes)
                .map(|id| Node::new(NodeId(id), &clock, rng.u64(..)))
                .collect(),
            network: Network::default(),
            quorum: Quorum::default(),
            ledgers: plan.topics.iter().map(|_| RefCell::default()).collect(),
            is_healing: Cell::new(false),
            is_final_check: Cell::new(false),
            are_devices_writing: Cell::new(false),
            plan,
            clock,
            executor: Rc::downgrade(&executor),
            tasks: RefCell::default(),
            rng: RefCell::new(rng),
            trace,
            report: RefCell::default(),
        });
        let played = cluster.clone();
        let main_task = executor.spawn(async move {
            played.bootstrap().await;
            script(&played).await;
        });
        let mut steps = 0..MAX_STEPS;
        executor.run_until(|| {
            assert!(
                steps.next().is_some(),
                "the run spins:\n{}",
                cluster.describe()
            );
            main_task.is_finished()
        });

        // Tasks and timers hold the cluster, and it holds them. Break the cycle, or it would leak.
        cluster.nodes.iter().for_each(Node::forget_process);
        drop(cluster.tasks.take());
        drop(executor);
        cluster.report.take()
    }

    async fn bootstrap(self: &Rc<Self>) {
        self.trace(format_args!("{:?}", self.plan.topics));
        self.make_data_folders().await;
        self.spawn(self.clone().watch_liveness());
        self.ids().for_each(|node| self.start(node));
        self.until("every node serves", || {
            self.ids().all(|node| self.serving(node).is_some())
        })
        .await;
        let topics = self.plan.topics.iter().enumerate();
        let topics = topics
            .map(|(number, topic)| topic.new_topic(number, self.plan.name(number)))
            .collect();
        self.commit(&Command::CreateTopics {
            topics,
            max_partitions: usize::MAX,
        });
        self.until("the new topics are in sync", || self.is_in_sync())
            .await;
    }

    async fn make_data_folders(&self) {
        for node in self.nodes.iter().filter(|_| self.plan.folders > 1) {
            let disk = node.drive.attach();
            for root in self.plan.data_folders() {
                disk.create_folder(root.as_ref()).await.expect("a new disk");
            }
            disk.sync_folder("/".as_ref()).await.expect("a new disk");
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (1..=self.plan.nodes).map(NodeId)
    }

    pub fn topics(&self) -> Range<usize> {
        0..self.plan.topics.len()
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize - 1]
    }

    pub fn ledger(&self, topic: usize) -> RefMut<'_, Ledger> {
        self.ledgers[topic].borrow_mut()
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.rng.borrow_mut()
    }

    pub fn chance(&self, odds: f64) -> bool {
        odds > 0.0 && self.rng().f64() < odds
    }

    pub fn some_millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_micros(self.rng().u64(range.start() * 1000..=range.end() * 1000))
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    pub async fn sleep(&self, duration: Duration) {
        self.clock.sleep(duration).await;
    }

    /// Returns `None` if `work` takes longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), pin!(self.sleep(limit))).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Polls `condition` until it holds. Panics, naming `what`, after [`WAIT_LIMIT`].
    pub async fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let since = self.now();
        let mut pause = ms(2);
        while !condition() {
            assert!(
                self.now() < since + WAIT_LIMIT,
                "still waiting until {what}:\n{}",
                self.describe()
            );
            self.sleep(pause).await;
            pause = (pause * 2).min(ms(100));
        }
    }

    pub fn after(self: &Rc<Self>, delay: Duration, action: impl FnOnce(&Rc<Cluster>) + 'static) {
        let cluster = self.clone();
        self.clock.after(delay, move || action(&cluster));
    }

    /// Starts a task that belongs to no node.
    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        let task = self.task(work);
        let mut tasks = self.tasks.borrow_mut();
        tasks.retain(|task| !task.is_finished());
        tasks.push(task);
    }

    /// An empty set of tasks, for a new process.
    pub fn process_tasks(&self) -> Rc<Tasks> {
        Tasks::new(self.executor.clone())
    }

    /// Starts a task that the caller owns.
    pub fn task(&self, work: impl Future<Output = ()> + 'static) -> Task<()> {
        self.executor
            .upgrade()
            .expect("the run isn't over")
            .spawn(work)
    }

    pub fn count(&self, what: &'static str, amount: usize) {
        *self.report.borrow_mut().counts.entry(what).or_default() += amount as u64;
    }

    pub fn counted(&self, what: &str) -> u64 {
        self.report.borrow().counts.get(what).copied().unwrap_or(0)
    }

    pub fn trace(&self, line: fmt::Arguments<'_>) {
        let line = || format!("{:9.6} {line}", self.now().as_secs_f64());
        match self.trace {
            Trace::Off => {}
            Trace::Keep => self.report.borrow_mut().trace.push(line()),
            Trace::Print => eprintln!("{}", line()),
        }
    }
}
