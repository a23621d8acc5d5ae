//! One run's world, with its time, its chance and its trace.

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

/// In virtual time.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// Ends a run that spins without time passing.
const MAX_STEPS: u64 = 5_000_000;

/// What becomes of the lines that tell a run's story.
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

/// What a run leaves behind.
#[derive(Default)]
pub(super) struct Record {
    /// How often each kind of thing happened.
    pub tally: BTreeMap<&'static str, u64>,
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
    /// Whether the disks are about to be judged, so that no compaction may begin.
    pub is_judging: Cell<bool>,
    /// Whether the kernel says of each device that it gets writes done.
    pub are_devices_writing: Cell<bool>,
    pub clock: SimClock,
    executor: Weak<Executor>,
    tasks: RefCell<Vec<Task<()>>>,
    rng: RefCell<Rng>,
    trace: Trace,
    record: RefCell<Record>,
}

impl Cluster {
    /// Starts the nodes, creates the topics, and plays `script` once all is in sync.
    pub fn run(
        plan: Plan,
        mut rng: Rng,
        trace: Trace,
        script: impl AsyncFnOnce(&Rc<Cluster>) + 'static,
    ) -> Record {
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
            is_judging: Cell::new(false),
            are_devices_writing: Cell::new(false),
            plan,
            clock,
            executor: Rc::downgrade(&executor),
            tasks: RefCell::default(),
            rng: RefCell::new(rng),
            trace,
            record: RefCell::default(),
        });
        let played = cluster.clone();
        let story = executor.spawn(async move {
            played.form().await;
            script(&played).await;
        });
        let mut steps = 0..MAX_STEPS;
        executor.run_until(|| {
            assert!(
                steps.next().is_some(),
                "the run spins:\n{}",
                cluster.describe()
            );
            story.is_finished()
        });

        // Tasks and timers refer to the cluster, which refers to them.
        cluster.nodes.iter().for_each(Node::forget_process);
        drop(cluster.tasks.take());
        drop(executor);
        cluster.record.take()
    }

    async fn form(self: &Rc<Self>) {
        self.note(format_args!("{:?}", self.plan.topics));
        self.make_data_folders().await;
        self.spawn(self.clone().supervise());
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
        self.until("the new topics are in sync", || self.is_whole())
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

    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), pin!(self.sleep(limit))).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    pub async fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let (since, mut pause) = (self.now(), ms(2));
        while !condition() {
            assert!(
                self.now() < since + PATIENCE,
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

    pub fn task(&self, work: impl Future<Output = ()> + 'static) -> Task<()> {
        self.executor
            .upgrade()
            .expect("the run isn't over")
            .spawn(work)
    }

    pub fn count(&self, what: &'static str, amount: usize) {
        *self.record.borrow_mut().tally.entry(what).or_default() += amount as u64;
    }

    pub fn counted(&self, what: &str) -> u64 {
        self.record.borrow().tally.get(what).copied().unwrap_or(0)
    }

    pub fn note(&self, line: fmt::Arguments<'_>) {
        let line = || format!("{:9.6} {line}", self.now().as_secs_f64());
        match self.trace {
            Trace::Off => {}
            Trace::Keep => self.record.borrow_mut().trace.push(line()),
            Trace::Print => eprintln!("{}", line()),
        }
    }
}
