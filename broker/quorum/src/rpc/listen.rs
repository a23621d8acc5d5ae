//! The controller listener: takes connections, and decides which requests are acted on.
//!
//! Bytes that break the protocol end their connection and nothing else. Connections, requests in
//! progress and the memory of large frames are all bounded.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use openraft::LogIdOptionExt;
use penstock_config::Listener;
use penstock_metadata::FeatureLevel;
use penstock_metadata::NodeId;
use socket2::{Domain, Socket, Type};
use tokio::io::{BufReader, ReadHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::handshake::{self, Opened, Stream};
use super::messages::{
    ClusterIdentity, RaftMessage, Refusal, Request, RequestBody, Response, ResponseBody,
};
use super::wire::{self, Codec};
use crate::membership::liveness::Event;
use crate::node::Node;

const MAX_CONNECTIONS: usize = 1024;
/// Limits the handshakes of one host, so that it can't take every connection without logging in.
const MAX_OPENING_PER_ADDRESS: usize = 128;
const WARN_EVERY: Duration = Duration::from_millis(100);
const REQUESTS_PER_CONNECTION: usize = 64;
/// How long a frame has to arrive.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn bind(listener: &Listener) -> io::Result<std::net::TcpListener> {
    let Listener { host, port, .. } = listener;
    let address: SocketAddr = if !host.is_empty() {
        let addresses = (host.as_str(), *port).to_socket_addrs()?;
        let first = addresses.min_by_key(SocketAddr::is_ipv6);
        first.ok_or_else(|| io::Error::other("the host has no address"))?
    } else if Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() {
        (Ipv6Addr::UNSPECIFIED, *port).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, *port).into()
    };
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!host.is_empty())?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(MAX_CONNECTIONS as i32)?;
    Ok(socket.into())
}

pub(crate) async fn accept(node: Arc<Node>, listener: TcpListener) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let budget = Arc::new(Semaphore::new(2 * wire::MAX_FRAME_BYTES as usize));
    let mut opening = HashMap::new();
    let warned_at = Arc::new(Mutex::new(None));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            // Most likely the process is out of descriptors for now.
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Each connection holds a reference to its address's entry until it has been let in.
        opening.retain(|_, in_handshake| Arc::strong_count(in_handshake) > 1);
        let in_handshake = Arc::clone(opening.entry(peer.ip()).or_default());
        if Arc::strong_count(&in_handshake) > MAX_OPENING_PER_ADDRESS + 1 {
            continue;
        }
        let mut connection = Connection {
            node: node.clone(),
            budget: budget.clone(),
            broker: None,
            warned_at: warned_at.clone(),
            is_reported: false,
        };
        tokio::spawn(async move {
            if let Err(error) = connection.serve(stream, peer, in_handshake).await
                && error.kind() == io::ErrorKind::InvalidData
                && is_time_to_warn(&connection.warned_at)
            {
                tracing::warn!(
                    peer_address = %peer,
                    "closing the quorum connection from {peer}: {error}"
                );
            }
            if let Some(broker) = connection.broker {
                connection.node.observe(Event::Disconnected(broker));
            }
            drop(permit);
        });
    }
}

fn is_time_to_warn(warned_at: &Mutex<Option<Instant>>) -> bool {
    let mut warned_at = warned_at.lock().expect("no holder panics");
    warned_at.take_if(|at| at.elapsed() >= WARN_EVERY);
    let is_time = warned_at.is_none();
    warned_at.get_or_insert_with(Instant::now);
    is_time
}

struct Connection {
    node: Arc<Node>,
    /// Bytes of large frames, over all connections.
    budget: Arc<Semaphore>,
    /// The broker whose heartbeats come this way.
    broker: Option<NodeId>,
    /// When any connection last had a line in the log.
    warned_at: Arc<Mutex<Option<Instant>>>,
    /// Whether the log has said that the caller is of another cluster.
    is_reported: bool,
}

impl Connection {
    async fn serve(
        &mut self,
        socket: TcpStream,
        peer: SocketAddr,
        in_handshake: Arc<()>,
    ) -> io::Result<()> {
        let local = &self.node.local;
        if self.node.settings.is_local && !is_same_machine(peer.ip(), socket.local_addr()?.ip()) {
            return Err(wire::invalid(format!(
                "it comes from another machine, and this controller is known as {}; give it an \
                 address that the other nodes can reach",
                self.node.address
            )));
        }
        let opening = handshake::accept(socket, peer.ip(), local);
        let Opened { stream, codec } =
            timeout(local.security.settings.login_timeout, opening).await??;
        drop(in_handshake);
        let (reader, writer) = tokio::io::split(stream);
        let (frames, queue) = mpsc::channel(REQUESTS_PER_CONNECTION);
        tokio::select! {
            ended = wire::write_frames(writer, queue) => ended,
            ended = self.read_requests(reader, codec, frames) => ended,
        }
    }

    async fn read_requests(
        &mut self,
        reader: ReadHalf<Stream>,
        codec: Codec,
        frames: mpsc::Sender<Vec<u8>>,
    ) -> io::Result<()> {
        let mut reader = BufReader::new(reader);
        while let Ok(slot) = frames.clone().reserve_owned().await {
            let length = wire::read_length(&mut reader).await?;
            let charge = length.saturating_sub(wire::LARGE_FRAME_BYTES);
            let memory = self.budget.clone().acquire_many_owned(charge).await;
            let read = timeout(RECEIVE_TIMEOUT, codec.read_message(&mut reader, length));
            let request: Request = read.await??;
            check_raft_message(&request.body)?;
            self.node.note_caller(&request.sender);
            self.node.note_earlier_cluster(&request);
            let refusal = refusal_for(&self.node, &request);
            if let Some(Refusal::OtherCluster(ours)) = &refusal {
                self.report_other_cluster(&request.sender, ours);
            }
            if let (None, RequestBody::Heartbeat { node, .. }) = (&refusal, &request.body) {
                self.broker = Some(*node);
            }
            let node = self.node.clone();
            tokio::spawn(async move {
                let body = match refusal {
                    Some(refusal) => ResponseBody::Refused(refusal),
                    None => node.handle_request(request.body, length.into()).await,
                };
                drop(memory);
                let id = request.id;
                let is_large = matches!(body, ResponseBody::Image(_));
                match codec.encode(Response { id, body }, is_large).await {
                    Ok(frame) => drop(slot.send(frame)),
                    Err(error) => tracing::error!("can't answer another node: {error}"),
                }
            });
        }
        Ok(())
    }

    fn report_other_cluster(&mut self, caller: &ClusterIdentity, ours: &str) {
        if !self.is_reported && is_time_to_warn(&self.warned_at) {
            self.is_reported = true;
            let theirs = caller.cluster.as_deref().unwrap_or_default();
            tracing::error!(
                peer_node = caller.node.0,
                "node {} of cluster {theirs:.100?} calls this node of cluster {ours}, and is \
                 refused. Either its settings or folder are wrong, or this node has lost its disk \
                 and founded a second cluster",
                caller.node
            );
        }
    }
}

pub(crate) fn is_same_machine(caller: IpAddr, own: IpAddr) -> bool {
    caller == own || caller.to_canonical().is_loopback()
}

/// Rejects a Raft message that contradicts itself, on which `openraft` would fail an assertion.
fn check_raft_message(body: &RequestBody) -> io::Result<()> {
    let is_sound = match body {
        RequestBody::Raft(_, RaftMessage::Append(append)) => {
            let mut last = append.prev_log_id;
            let mut ids = append.entries.iter().map(|entry| entry.log_id);
            append.vote.committed
                && last.is_none_or(|last| last.index <= i64::MAX as u64)
                && ids.all(|id| id.index == last.next_index() && last.replace(id) < Some(id))
                && last
                    .is_none_or(|last| last.index == 0 || last.leader_id <= append.vote.leader_id)
        }
        RequestBody::Raft(_, RaftMessage::Snapshot(vote, meta, _)) => {
            vote.committed
                && meta
                    .last_log_id
                    .is_some_and(|id| id.leader_id <= vote.leader_id)
        }
        RequestBody::Raft(_, RaftMessage::Vote(ask) | RaftMessage::PreVote(ask)) => {
            !ask.vote.committed
        }
        _ => true,
    };
    let unsound = || wire::invalid("a Raft message contradicts itself");
    is_sound.then_some(()).ok_or_else(unsound)
}

/// Refuses a request from another cluster or generation, or one that is meant for another voter;
/// and any request if one of the two nodes can't follow the other's feature level.
fn refusal_for(node: &Node, request: &Request) -> Option<Refusal> {
    let Request { sender, body, .. } = request;
    let own = node.local.identity();
    let earlier = node.local.earlier_cluster.borrow().clone();
    if let (Some(first), Some(second)) = (earlier, &own.cluster) {
        let second = second.clone();
        return Some(Refusal::SecondCluster { first, second });
    }
    if let (Some(ours), Some(theirs)) = (&own.cluster, &sender.cluster)
        && ours != theirs
    {
        return Some(Refusal::OtherCluster(ours.clone()));
    }
    // Voters that a recovery left behind may neither lead the new quorum nor serve its nodes.
    let misdirected = match body {
        RequestBody::Raft(to, _) if *to != node.id => Some(Refusal::OtherVoter(node.id)),
        RequestBody::Raft(..) => {
            (sender.generation < own.generation).then_some(Refusal::OtherGeneration)
        }
        _ => (sender.generation > own.generation).then_some(Refusal::OtherGeneration),
    };
    // A refusal stops the sender, so it rests on a level that is committed, and not merely stored.
    misdirected
        .or_else(|| level_refusal(node.local.image().level, sender))
        .or_else(|| level_refusal(sender.level, &own))
}

/// Only a level above the follower's range is refused. One below it may only be out of date.
fn level_refusal(level: FeatureLevel, follower: &ClusterIdentity) -> Option<Refusal> {
    (level > follower.offered.max).then_some(Refusal::Level {
        level,
        offered: follower.offered,
    })
}
