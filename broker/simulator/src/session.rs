//! The broker's end of a client's connection: Kafka's frames go to the real request handlers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_channel::{mpsc, oneshot};
use futures_util::StreamExt;
use kafka_protocol::protocol::Request;
use penstock_engine::LeaderEpoch;
use penstock_engine::disk::sim::SimFile;
use penstock_metadata::PartitionId;
use penstock_node::api::Requests;
use penstock_node::connection::{Connection, MemoryPermit, Part, Replies, Reply};
use penstock_node::env::Env;
use penstock_protocol::{decode_response, encode_request};

use super::state::connection::SimConnection;
use super::state::env::Context;

const SIZE_BYTES: usize = 4;

/// Who waits for each reply, in the order of the requests.
type Waiting = Rc<RefCell<VecDeque<oneshot::Sender<Bytes>>>>;

/// A client's connection to a shard. When it is dropped, requests that have arrived are still
/// answered.
pub(super) struct Session(mpsc::UnboundedSender<Arrival>);

enum Arrival {
    Request(Bytes, oneshot::Sender<Bytes>),
    EpochQuery(PartitionId, oneshot::Sender<LeaderEpoch>),
}

impl Session {
    /// Accepts a connection on a shard.
    pub fn accept(context: &Rc<Context>) -> Session {
        let (arrivals, inbox) = mpsc::unbounded();
        let connection = Rc::new(SimConnection::default());
        let waiting = Waiting::default();
        let env = context.env();
        env.spawn(send(connection.replies().clone(), waiting.clone()));
        env.spawn(receive(context.clone(), connection, inbox, waiting));
        Session(arrivals)
    }

    /// Hands a request to the broker now. The response is `None` if the process ends first.
    pub fn ask<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> impl Future<Output = Option<R::Response>> + use<R> {
        let mut frame = BytesMut::new();
        encode_request(&mut frame, version, 0, "simulated", request).expect("a valid request");
        let (reply, answer) = oneshot::channel();
        let arrival = Arrival::Request(frame.freeze().slice(SIZE_BYTES..), reply);
        let _ = self.0.unbounded_send(arrival);
        async move {
            let frame = answer.await.ok()?.slice(SIZE_BYTES..);
            let (_, response) = decode_response::<R>(frame, version).expect("a valid response");
            Some(response)
        }
    }

    /// The leader epoch in which the last request's batch reaches a replica. A response doesn't
    /// tell it, and the checks need it.
    pub fn epoch_of_last_produce(&self, id: PartitionId) -> oneshot::Receiver<LeaderEpoch> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.unbounded_send(Arrival::EpochQuery(id, reply));
        answer
    }
}

async fn receive(
    context: Rc<Context>,
    connection: Rc<SimConnection>,
    mut inbox: mpsc::UnboundedReceiver<Arrival>,
    waiting: Waiting,
) {
    let replies = connection.replies().clone();
    let principal = Some(penstock_auth::anonymous());
    let mut requests = Requests::new(context.clone(), connection, Arc::default(), principal);
    while let Some(arrival) = inbox.next().await {
        match arrival {
            Arrival::Request(frame, reply) => {
                waiting.borrow_mut().push_back(reply);
                let mut memory_permit = MemoryPermit::empty(context.budget.clone());
                memory_permit.add(frame.len());
                let handled = requests.handle(frame, memory_permit).await;
                handled.expect("a simulated client's requests are valid");
            }
            Arrival::EpochQuery(id, reply) => query_epoch(&context, id, reply),
        }
    }
    replies.seal();
}

/// Reads a replica's leader epoch. Messages between shards keep their order, so the query reaches
/// the replica right behind the batch.
fn query_epoch(context: &Context, id: PartitionId, reply: oneshot::Sender<LeaderEpoch>) {
    let view = context.view();
    if let Ok((owner, _)) = (view.route_by_id(id.topic)).and_then(|route| route.locate(id.index)) {
        context.shard_sender.send(owner, move |owner| {
            if let Ok(partition) = owner.partitions.get(id) {
                let _ = reply.send(partition.leader_epoch());
            }
        });
    }
}

async fn send(replies: Rc<Replies<SimFile>>, waiting: Waiting) {
    let mut ready = Vec::new();
    loop {
        replies.next(&mut ready).await;
        if ready.is_empty() {
            return;
        }
        for reply in ready.drain(..) {
            let client = waiting.borrow_mut().pop_front();
            let _ = client
                .expect("a reply has a request")
                .send(bytes_now(reply));
        }
    }
}

/// Reads a reply's bytes. With `sendfile` a socket refers to a file's pages, so the client gets
/// what they hold when they are sent.
fn bytes_now(reply: Reply<SimFile>) -> Bytes {
    let bytes_of = |part| match part {
        Part::<SimFile>::Bytes(bytes) => bytes.to_vec(),
        Part::Stored(slice) => slice.file.pages(slice.position, slice.length),
        Part::Pieces(pieces) => (pieces.ranges.iter())
            .flat_map(|range| (pieces.file).pages(range.start, (range.end - range.start) as u32))
            .collect(),
    };
    match reply {
        Reply::Bytes(bytes) => bytes,
        Reply::Parts(parts) => Vec::from_iter(parts.into_iter().map(bytes_of))
            .concat()
            .into(),
        Reply::None => unreachable!("no simulated producer has acks=0"),
        Reply::Close(cause) => panic!("a broker closed a connection: {cause}"),
    }
}
