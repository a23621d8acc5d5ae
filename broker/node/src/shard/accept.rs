//! Accepts connections, and deals them to the shards in turn.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use compio::driver::op::{Interest, PollOnce};

use super::client::{self, Arrival, Stage};
use crate::connection::prepare;
use crate::context::Context;
use crate::mailbox::ShardId;

/// How long to wait when the process is out of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(100);
/// How many connections are accepted before other tasks get a turn.
const TURN: usize = 64;

/// Accepts on a non-blocking socket until that is shut down.
pub async fn accept(context: Rc<Context>, name: String, socket: TcpListener) {
    let socket = Rc::new(socket);
    let mut turns = (0..context.shard_sender.mailboxes.shards().len())
        .map(ShardId)
        .cycle();
    loop {
        let _ = compio::runtime::submit(PollOnce::new(socket.clone(), Interest::Readable)).await;
        for _ in 0..TURN {
            match socket.accept() {
                Ok((stream, peer)) => admit(&context, &name, stream, peer, &mut turns),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    context.complain(format_args!("can't accept a connection on {name}: {error}"));
                    compio::time::sleep(BACK_OFF).await;
                }
            }
        }
    }
}

fn admit(
    context: &Context,
    name: &str,
    stream: TcpStream,
    peer: SocketAddr,
    turns: &mut impl Iterator<Item = ShardId>,
) {
    let census = &context.node.census;
    let place = census.admit(peer.ip(), context.config()).or_else(|limit| {
        let may_be_peer = name == context.config().inter_broker_listener
            && context.view().image.brokers.len() > 1;
        match may_be_peer.then(|| stream.try_clone()) {
            Some(Ok(socket)) => Ok(census.admit_unproven(peer.ip(), socket, limit)),
            _ => Err(limit),
        }
    });
    let place = match place {
        Ok(place) => place,
        Err(limit) => {
            return context.complain(format_args!("closing connection from {peer}: {limit}"));
        }
    };
    if let (Ok(()), Some(shard)) = (prepare(&stream), turns.next()) {
        let arrival = Arrival {
            stream,
            peer,
            listener: name.to_owned(),
            stage: Stage::New(place),
        };
        context
            .shard_sender
            .send(shard, move |shard| client::start(shard, arrival));
    }
}
