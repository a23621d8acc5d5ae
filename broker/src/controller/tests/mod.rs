mod files;
mod running;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use uuid::Uuid;

use super::{Answer, Controller};
use crate::{
    data_dir::DataDir,
    metadata::{Command, Image, Layout, NewTopic, NodeId, Outcome},
};

const NODE: NodeId = NodeId(1);
const DEADLINE: Duration = Duration::from_secs(120);

/// A controller with its folder and the last image it published.
struct Node {
    controller: Controller,
    dir: DataDir,
    image: Arc<Mutex<Arc<Image>>>,
}

impl Node {
    fn try_start(folder: &Path) -> Result<Node, String> {
        let dir = DataDir::open(folder, NODE).map_err(|error| error.to_string())?;
        let image = Arc::new(Mutex::default());
        let latest = image.clone();
        let controller = Controller::start(&dir, move |image| *latest.lock().unwrap() = image)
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
    fn submit_all(&self, commands: impl IntoIterator<Item = Command>) -> Vec<Answer> {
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

    fn register(&self) {
        self.run(Command::RegisterBroker(crate::metadata::Registration::after(&self.image(), NODE)));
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
