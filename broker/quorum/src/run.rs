//! The life of the controller's thread: start the tasks, join, serve, and hand over.

use std::future::pending;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use penstock_auth::Security;
use penstock_config::{Address, QuorumConfig};
use penstock_data_dir::SecondClusterMark;
use penstock_metadata::{Image, LevelRange};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::error::{ControllerError, check_level, raft_error};
use crate::handle::Message;
use crate::local_state::LocalState;
use crate::node::Node;
use crate::raft::submit::Submission;
use crate::raft::voter::Voter;
use crate::rpc::listen;
use crate::store::batch::{MAX_BATCH_BYTES, json_bytes};
use crate::store::format::{Record, generation};
use crate::store::open::Storage;

const QUEUED_EVENTS: usize = 4096;

/// What `Controller::start` prepares for the controller's thread.
pub(crate) struct Startup {
    pub settings: QuorumConfig,
    pub storage: Storage,
    pub listener: Option<std::net::TcpListener>,
    pub security: Arc<Security>,
    pub folder_cluster: Option<String>,
    pub mark: SecondClusterMark,
}

/// Reports the first image, or why there is none, to `started`.
pub(crate) async fn run(
    startup: Startup,
    on_image: impl Fn(Arc<Image>) + Send + 'static,
    started: Sender<Result<Arc<Image>, ControllerError>>,
    inbox: mpsc::UnboundedReceiver<Message>,
) {
    let mark = startup.mark.clone();
    let node = match start(startup).await {
        Ok(node) => node,
        Err(error) => return drop(started.send(Err(error))),
    };
    let image = node.local.image();
    if let Err(error) = check_level(image.level, node.local.levels) {
        return drop(started.send(Err(error)));
    }
    on_image(image.clone());
    node.published.send_replace(image.version);
    tokio::spawn(publish(node.clone(), on_image));
    if let Some(voter) = node.voter.clone().filter(|_| !node.settings.is_lone()) {
        tokio::spawn(node.clone().watch_disk(voter));
        tokio::spawn(node.clone().pull(node.pulled.clone()));
    }
    if let Some(voter) = node.voter.clone() {
        tokio::spawn(node.clone().track_level(voter));
    }
    let _ = started.send(Ok(image));
    let finish = async {
        serve(&node, inbox).await;
        if let Some(voter) = &node.voter {
            voter.hand_over().await;
        }
    };
    tokio::select! {
        () = finish => {}
        error = lasting_failure(&node) => exit(error),
        error = node.find_second_cluster(&mark) => exit(error),
        error = node.find_unsupported_level() => exit(error),
    }
    if let Some(voter) = &node.voter
        && !voter.has_retired()
        && let Err(error) = voter.raft.shutdown().await
    {
        exit(raft_error(error));
    }
}

async fn start(startup: Startup) -> Result<Arc<Node>, ControllerError> {
    let settings = startup.settings;
    let Storage {
        id,
        log,
        machine,
        level,
    } = startup.storage;
    let images = machine.image.clone();
    let listener = startup.listener.map(TcpListener::from_std).transpose()?;
    let address = own_address(&settings, id.node.0, listener.as_ref())?;
    let local = LocalState {
        node: id.node,
        wants_cluster: Default::default(),
        earlier_cluster: watch::Sender::new(None),
        address: listener.is_some().then(|| address.clone()),
        folder_cluster: startup.folder_cluster,
        images: images.subscribe(),
        security: startup.security,
        levels: LevelRange::up_to(settings.max_feature_level),
        stored_level: level,
        refused_at: watch::Sender::new(None),
    };
    let voter = match settings.votes {
        true => Some(Voter::start(id, &settings, local.clone(), log.clone(), machine).await?),
        false => None,
    };
    let (events, observed) = mpsc::channel(QUEUED_EVENTS);
    let node = Arc::new(Node {
        id,
        address,
        is_pulling: watch::Sender::new(!settings.votes),
        pulled: watch::Sender::default(),
        settings,
        local,
        voter: voter.map(Arc::new),
        route: watch::Sender::default(),
        links: Default::default(),
        callers: Default::default(),
        events,
        published: watch::Sender::new(0),
        heard: Default::default(),
    });
    tokio::spawn(node.clone().track_leader());
    match (node.voter.clone(), listener) {
        (Some(voter), Some(listener)) => {
            tracing::info!("the quorum's listener is {}", node.address);
            tokio::spawn(listen::accept(node.clone(), listener));
            tokio::spawn(node.clone().track_liveness(voter, observed));
        }
        (Some(_), None) => {}
        (None, _) => drop(tokio::spawn(node.clone().pull(images))),
    }
    tokio::select! {
        joined = node.join() => joined?,
        error = failure(&node) => return Err(error),
        error = node.find_second_cluster(&startup.mark) => return Err(error),
        error = node.find_unsupported_level() => return Err(error),
    }
    if node.voter.is_none() && node.local.folder_cluster.is_none() {
        let cluster = node.local.image().cluster_id.clone();
        log.save(Record::Observes(cluster)).await?;
    }
    Ok(node)
}

fn own_address(
    settings: &QuorumConfig,
    node: i32,
    bound: Option<&TcpListener>,
) -> std::io::Result<Address> {
    Ok(
        match (
            settings.listener.as_ref().zip(bound),
            settings.voters.get(&node),
        ) {
            (None, _) => Address::default(),
            (_, Some(listed)) => listed.clone(),
            (Some((listener, bound)), None) => Address {
                host: listener.advertised_host.clone(),
                port: (listener.advertised_port).unwrap_or(bound.local_addr()?.port()),
            },
        },
    )
}

async fn publish(node: Arc<Node>, on_image: impl Fn(Arc<Image>)) {
    let mut pulled = node.pulled.subscribe();
    loop {
        let last = *node.published.borrow();
        tokio::select! {
            () = node.local.wait_for_version(last + 1) => {}
            _ = pulled.wait_for(|image| image.version > last) => {}
        }
        let image = node.newest_image();
        // What this node has acted on may be among what the rebuilt quorum lost.
        if generation(image.version) != generation(last) {
            exit(ControllerError::Refused(
                "it was rebuilt while this node ran; start this node again".to_owned(),
            ));
        }
        if let Err(error) = check_level(image.level, node.local.levels) {
            exit(error);
        }
        let version = image.version;
        on_image(image);
        node.published.send_replace(version);
    }
}

/// Returns when told to stop, once every submitter has been answered.
async fn serve(node: &Arc<Node>, mut inbox: mpsc::UnboundedReceiver<Message>) {
    let (submissions, queue) = mpsc::unbounded_channel();
    tokio::spawn(node.clone().forward(queue));
    let mut waiting = JoinSet::new();
    let mut heartbeats = JoinSet::new();
    while let Some(message) = inbox.recv().await {
        while waiting.try_join_next().is_some() {}
        match message {
            Message::Submit(command, reply) if json_bytes(&command) > MAX_BATCH_BYTES => {
                reply.send(Err(ControllerError::TooLarge));
            }
            Message::Submit(command, reply) => {
                let (result, decided) = oneshot::channel();
                let _ = submissions.send(Submission { command, result });
                waiting.spawn(node.clone().reply_when_decided(decided, reply));
            }
            Message::Task(task) => drop(waiting.spawn(task(node.clone()))),
            Message::Heartbeats(_) if node.settings.is_lone() => {}
            Message::Heartbeats(wanted) => {
                heartbeats.shutdown().await;
                heartbeats.spawn(node.clone().send_heartbeats(wanted));
            }
            #[cfg(test)]
            Message::Visit(visit) => visit(node),
            Message::Stop => inbox.close(),
        }
    }
    waiting.join_all().await;
}

async fn failure(node: &Node) -> ControllerError {
    let Some(voter) = &node.voter else {
        return pending().await;
    };
    tokio::select! {
        error = voter.failure() => error,
        error = voter.log.failure() => error.into(),
    }
}

async fn lasting_failure(node: &Node) -> ControllerError {
    let error = failure(node).await;
    if let Some(voter) = &node.voter {
        node.wait_out_disk_failure(voter, &error).await;
    }
    error
}

/// What reached the disk is unknown after a storage error, and only a new start can find out.
fn exit(error: ControllerError) -> ! {
    tracing::error!("stopping: {error}");
    std::process::exit(1)
}
