//! Accepts connections, and assigns them to the shards round-robin.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use compio::driver::op::{Interest, PollOnce};

use super::serve::{self, Incoming, Origin};
use crate::connection::prepare;
use crate::env::Context;
use penstock_node::mailbox::ShardId;

/// How long to wait when the process is out of descriptors or memory.
const BACK_OFF: Duration = Duration::from_millis(100);
/// How many connections are accepted before other tasks get a turn.
const ACCEPTS_PER_TURN: usize = 64;

/// Accepts on a non-blocking socket until that is shut down.
pub async fn accept(context: Rc<Context>, name: String, socket: TcpListener) {
    let socket = Rc::new(socket);
    let mut round_robin = (0..context.shard_sender.mailboxes.shards().len())
        .map(ShardId)
        .cycle();
    loop {
        let _ = compio::runtime::submit(PollOnce::new(socket.clone(), Interest::Readable)).await;
        for _ in 0..ACCEPTS_PER_TURN {
            match socket.accept() {
                Ok((stream, peer)) => admit(&context, &name, stream, peer, &mut round_robin),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    context.warn_rate_limited(format_args!(
                        "can't accept a connection on {name}: {error}"
                    ));
                    compio::time::sleep(BACK_OFF).await;
                }
            }
        }
    }
}

/// Sends a new connection to the next shard, or closes it if the connection quotas are used up.
fn admit(
    context: &Context,
    name: &str,
    stream: TcpStream,
    peer: SocketAddr,
    round_robin: &mut impl Iterator<Item = ShardId>,
) {
    let quotas = &context.env().connection_quotas;
    let permit = quotas.admit(peer.ip(), context.config()).or_else(|limit| {
        let may_be_peer = name == context.config().inter_broker_listener
            && context.view().image.brokers.len() > 1;
        match may_be_peer.then(|| stream.try_clone()) {
            Some(Ok(socket)) => Ok(quotas.admit_unproven(peer.ip(), socket, limit)),
            _ => Err(limit),
        }
    });
    let permit = match permit {
        Ok(permit) => permit,
        Err(limit) => {
            return context
                .warn_rate_limited(format_args!("closing connection from {peer}: {limit}"));
        }
    };
    if let (Ok(()), Some(shard)) = (prepare(&stream), round_robin.next()) {
        let incoming = Incoming {
            stream,
            peer,
            listener: name.to_owned(),
            origin: Origin::Accepted(permit),
        };
        context
            .shard_sender
            .send(shard, move |shard| serve::start(shard, incoming));
    }
}
