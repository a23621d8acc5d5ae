mod bad_disks;
mod cluster;
mod copies;
mod failures;
mod files;
mod formats;
mod founding;
mod guards;
mod levels;
mod liveness;
mod membership;
mod running;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use penstock_config::Config;
use penstock_data_dir::DataDir;
use penstock_metadata::{Command, Image, Layout, NewTopic, NodeId, Outcome};
use uuid::Uuid;

use crate::handle::Message;
use crate::{Controller, ControllerError, node};

const NODE: NodeId = NodeId(1);
const DEADLINE: Duration = Duration::from_secs(120);

type CommitResult = Result<(Outcome, u64), ControllerError>;

#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !condition() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn settings(folder: &Path, lines: &[String]) -> Config {
    let lines = [lines, &[format!("log.dirs={}", folder.display())]].concat();
    Config::load(None, [], &lines).unwrap()
}

/// A controller with its folder and the last image it published.
struct Node {
    controller: Controller,
    dir: DataDir,
    image: Arc<Mutex<Arc<Image>>>,
}

impl Node {
    fn try_start(folder: &Path) -> Result<Node, String> {
        Node::try_start_with(&settings(folder, &[]))
    }

    fn try_start_with(config: &Config) -> Result<Node, String> {
        let dir = DataDir::open(&config.log_dirs[0], NodeId(config.node_id))
            .map_err(|error| error.to_string())?;
        let image = Arc::new(Mutex::default());
        let latest = image.clone();
        let security = Arc::new(penstock_auth::Security::load(&config.security).unwrap());
        let controller = Controller::start(&dir, config, security, move |image| {
            *latest.lock().unwrap() = image
        })
        .map_err(|error| error.to_string())?;
        Ok(Node {
            controller,
            dir,
            image,
        })
    }

    fn start(folder: &Path) -> Node {
        Node::try_start(folder).unwrap()
    }

    fn image(&self) -> Arc<Image> {
        self.image.lock().unwrap().clone()
    }

    /// Submits all the commands before waiting for any.
    fn submit_all(&self, commands: impl IntoIterator<Item = Command>) -> Vec<CommitResult> {
        let submit = |command| {
            let (sender, answer) = mpsc::channel();
            self.controller
                .handle()
                .submit(command, move |result| sender.send(result).unwrap());
            answer
        };
        let answers: Vec<_> = commands.into_iter().map(submit).collect();
        answers
            .iter()
            .map(|answer| answer.recv_timeout(DEADLINE).unwrap())
            .collect()
    }

    fn run(&self, command: Command) -> Outcome {
        self.submit_all([command]).remove(0).unwrap().0
    }

    /// For a command that may be applied twice: a loaded machine can miss the quorum's deadline.
    fn run_with_retries(&self, command: Command) -> Outcome {
        let mut outcome = None;
        eventually("the command is committed", || {
            match self.submit_all([command.clone()]).remove(0) {
                Err(ControllerError::Unavailable) => {}
                answer => outcome = Some(answer.unwrap().0),
            }
            outcome.is_some()
        });
        outcome.unwrap()
    }

    fn register(&self) -> i64 {
        let registration =
            penstock_metadata::Registration::after(&self.image(), self.dir.node_id());
        match self.run_with_retries(Command::RegisterBroker(registration)) {
            Outcome::Registered { broker_epoch } => broker_epoch,
            other => panic!("{other:?}"),
        }
    }

    fn send_visit(&self, visit: impl FnOnce(&node::Node) + Send + 'static) {
        assert!(
            self.controller
                .handle()
                .0
                .send(Message::Visit(Box::new(visit)))
                .is_ok()
        );
    }

    fn visit<T: Send + 'static>(&self, look: impl FnOnce(&node::Node) -> T + Send + 'static) -> T {
        let (sender, seen) = mpsc::channel();
        self.send_visit(move |node| drop(sender.send(look(node))));
        seen.recv_timeout(DEADLINE).unwrap()
    }

    /// Ends the thread and closes its sockets, with no word to the other nodes.
    fn kill(self) {
        self.send_visit(|_| std::panic::resume_unwind(Box::new(())));
    }

    /// Stops the thread, with its sockets open, until the result is dropped.
    fn hang(&self) -> mpsc::Sender<()> {
        let (hold, released) = mpsc::channel();
        self.send_visit(move |_| while released.recv().is_ok() {});
        hold
    }
}

fn create(name: &str) -> Command {
    let topic = NewTopic {
        id: Uuid::new_v4(),
        name: name.to_owned(),
        layout: Layout::Spread {
            partitions: 1,
            replication_factor: None,
        },
        configs: BTreeMap::new(),
    };
    Command::CreateTopics {
        topics: vec![topic],
        max_partitions: usize::MAX,
    }
}
