//! The life of the controller's thread: start the tasks, join, serve, and hand over.

use std::future::pending;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use penstock_auth::Security;
use penstock_config::{Address, QuorumConfig};
use penstock_data_dir::SecondClusterMark;
use penstock_metadata::Image;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::link::Holdings;
use super::log::Record;
use super::node::Node;
use super::storage::Storage;
use super::submit::Submission;
use super::types::generation;
use super::voter::{Voter, failed};
use super::{ControllerError, Message, listen, wire};

const QUEUED_EVENTS: usize = 4096;

pub(super) struct Parts {
    pub settings: QuorumConfig,
    pub storage: Storage,
    pub listener: Option<std::net::TcpListener>,
    pub security: Arc<Security>,
    pub folder_cluster: Option<String>,
    pub mark: SecondClusterMark,
}

/// Reports the first image, or why there is none, to `started`.
pub(super) async fn run(
    parts: Parts,
    on_image: impl Fn(Arc<Image>) + Send + 'static,
    started: Sender<Result<Arc<Image>, ControllerError>>,
    inbox: mpsc::UnboundedReceiver<Message>,
) {
    let mark = parts.mark.clone();
    let node = match start(parts).await {
        Ok(node) => node,
        Err(error) => return drop(started.send(Err(error))),
    };
    let image = node.holdings.image();
    on_image(image.clone());
    node.published.send_replace(image.version);
    tokio::spawn(publish(node.clone(), on_image));
    if let Some(voter) = node.voter.clone().filter(|_| !node.settings.is_lone()) {
        tokio::spawn(node.clone().watch_disk(voter));
        tokio::spawn(node.clone().pull(node.pulled.clone()));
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
    }
    if let Some(voter) = &node.voter
        && !voter.has_retired()
        && let Err(error) = voter.raft.shutdown().await
    {
        exit(failed(error));
    }
}

async fn start(parts: Parts) -> Result<Arc<Node>, ControllerError> {
    let (settings, Storage { id, log, machine }) = (parts.settings, parts.storage);
    let images = machine.image.clone();
    let listener = parts.listener.map(TcpListener::from_std).transpose()?;
    let address = own_address(&settings, id.node.0, listener.as_ref())?;
    let holdings = Holdings {
        node: id.node,
        wants_cluster: Default::default(),
        earlier_cluster: watch::Sender::new(None),
        address: listener.is_some().then(|| address.clone()),
        folder_cluster: parts.folder_cluster,
        images: images.subscribe(),
        security: parts.security,
    };
    let voter = match settings.votes {
        true => Some(Voter::start(id, &settings, holdings.clone(), log.clone(), machine).await?),
        false => None,
    };
    let (events, observed) = mpsc::channel(QUEUED_EVENTS);
    let node = Arc::new(Node {
        id,
        address,
        is_pulling: watch::Sender::new(!settings.votes),
        pulled: watch::Sender::default(),
        settings,
        holdings,
        voter: voter.map(Arc::new),
        route: watch::Sender::default(),
        links: Default::default(),
        callers: Default::default(),
        events,
        published: watch::Sender::new(0),
        heard: Default::default(),
    });
    tokio::spawn(node.clone().keep_route());
    match (node.voter.clone(), listener) {
        (Some(voter), Some(listener)) => {
            tracing::info!("the quorum's listener is {}", node.address);
            tokio::spawn(listen::accept(node.clone(), listener));
            tokio::spawn(node.clone().supervise(voter, observed));
        }
        (Some(_), None) => {}
        (None, _) => drop(tokio::spawn(node.clone().pull(images))),
    }
    tokio::select! {
        joined = node.join() => joined?,
        error = failure(&node) => return Err(error),
        error = node.find_second_cluster(&parts.mark) => return Err(error),
    }
    if node.voter.is_none() && node.holdings.folder_cluster.is_none() {
        let cluster = node.holdings.image().cluster_id.clone();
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
            () = node.holdings.reach(last + 1) => {}
            _ = pulled.wait_for(|image| image.version > last) => {}
        }
        let image = node.newest_image();
        // What this node has acted on may be among what the rebuilt quorum lost.
        if generation(image.version) != generation(last) {
            exit(ControllerError::Refused(
                "it was rebuilt while this node ran; start this node again".to_owned(),
            ));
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
    let (mut waiting, mut heartbeats) = (JoinSet::new(), JoinSet::new());
    while let Some(message) = inbox.recv().await {
        while waiting.try_join_next().is_some() {}
        match message {
            Message::Submit(command, reply)
                if wire::json_bytes(&command) > wire::MAX_BATCH_BYTES =>
            {
                reply.send(Err(ControllerError::TooLarge));
            }
            Message::Submit(command, reply) => {
                let (fate, decided) = oneshot::channel();
                let _ = submissions.send(Submission { command, fate });
                waiting.spawn(node.clone().conclude(decided, reply));
            }
            Message::Errand(errand) => drop(waiting.spawn(errand(node.clone()))),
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
        node.outlast_failure(voter, &error).await;
    }
    error
}

/// What reached the disk is unknown after a storage error, and only a new start can find out.
fn exit(error: ControllerError) -> ! {
    tracing::error!("stopping: {error}");
    std::process::exit(1)
}
