//! How a client reaches the brokers. It finds leaders from stale metadata, and a request may be
//! lost, or arrive again after later ones.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol;
use penstock_metadata::NodeId;
use penstock_replication::Lane;

use super::fixture::STATES;
use crate::cluster::Cluster;
use crate::ms;
use crate::node::Serving;
use crate::quorum::partition_in;
use crate::session::Session;

const REQUEST_TIMEOUT: Duration = ms(400);

/// The errors that a retry can't fix.
const REFUSALS: [Code; 6] = [
    Code::InvalidProducerEpoch,
    Code::InvalidProducerIdMapping,
    Code::InvalidTxnState,
    Code::OutOfOrderSequenceNumber,
    Code::ProducerFenced,
    Code::TransactionAbortable,
];

/// Hands a request to a broker. The outcome is a value or an error code, or `None` if the process
/// ends.
type Ask<T> = dyn Fn(&Session) -> LocalBoxFuture<'static, Option<Result<T, i16>>>;

/// A request for the leader of a topic.
pub(super) struct Request<T> {
    topic: usize,
    ask: Box<Ask<T>>,
    /// Cleared when the client has moved on.
    is_awaited: Cell<bool>,
    /// Whether a copy may still be delivered after the client has moved on.
    may_be_late: bool,
}

impl<T: 'static> Request<T> {
    pub fn new<R: protocol::Request + 'static>(
        topic: usize,
        may_be_late: bool,
        version: i16,
        request: R,
        read: impl Fn(R::Response) -> Result<T, i16> + Copy + 'static,
    ) -> Rc<Request<T>> {
        let ask = move |session: &Session| {
            let response = session.ask(version, &request);
            response
                .map(move |response| response.map(read))
                .boxed_local()
        };
        Rc::new(Request {
            topic,
            ask: Box::new(ask),
            is_awaited: Cell::new(true),
            may_be_late,
        })
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub cluster: Rc<Cluster>,
    pub address: NodeId,
    /// If set, requests go to this node, whichever node leads.
    pub pinned: Option<NodeId>,
}

impl Link {
    /// Asks until the request succeeds or is refused.
    pub async fn send_with_retries<T: 'static>(&self, request: Rc<Request<T>>) -> Result<T, Code> {
        let cluster = &self.cluster;
        let deadline = cluster.now() + ms(60_000);
        let outcome = loop {
            let answer = cluster.within(REQUEST_TIMEOUT, self.send(&request, ms(0)));
            let code = match answer.await {
                Some(Ok(Ok(value))) => break Ok(value),
                Some(Ok(Err(code))) => Code::try_from_code(code),
                _ => None,
            };
            cluster.trace(format_args!(
                "client {} at t{}: {code:?}",
                self.address, request.topic
            ));
            if let Some(code) = code.filter(|code| REFUSALS.contains(code)) {
                break Err(code);
            }
            assert!(
                cluster.now() < deadline,
                "t{} still says {code:?}:\n{}",
                request.topic,
                cluster.describe()
            );
            cluster.sleep(cluster.some_millis(5..=60)).await;
        };
        request.is_awaited.set(false);
        outcome
    }

    /// Sends a request once, delayed by `hold` on top of the network's own delay.
    pub fn send<T: 'static>(
        &self,
        request: &Rc<Request<T>>,
        hold: Duration,
    ) -> oneshot::Receiver<Result<T, i16>> {
        let cluster = &self.cluster;
        let (reply, answer) = oneshot::channel();
        let asked = cluster.rng().usize(..cluster.nodes.len());
        let image = cluster.nodes[asked].image();
        let leader = image.and_then(|image| partition_in(&image, request.topic)?.leader);
        let Some(node) = self.pinned.or(leader) else {
            return answer;
        };
        if let Some(delay) = cluster.frequent_duplicate_delay() {
            self.deliver(request.clone(), node, delay, oneshot::channel().0);
        }
        if let Some(delay) = cluster.transit(self.address, node, Lane::Live).arrival() {
            self.deliver(request.clone(), node, delay + hold, reply);
        }
        answer
    }

    fn deliver<T: 'static>(
        &self,
        request: Rc<Request<T>>,
        node: NodeId,
        delay: Duration,
        reply: oneshot::Sender<Result<T, i16>>,
    ) {
        let address = self.address;
        let arrive = move |cluster: &Rc<Cluster>, serving: &Serving| {
            if !request.is_awaited.get() {
                if !request.may_be_late {
                    return;
                }
                let what = match request.topic {
                    STATES => "late requests to the coordinator",
                    _ => "late writes",
                };
                cluster.count(what, 1);
            }
            let outcome = (request.ask)(&serving.accept(cluster));
            let cluster = cluster.clone();
            cluster.clone().spawn(async move {
                if let Some(outcome) = outcome.await
                    && let Some(delay) = cluster.transit(node, address, Lane::Answers).arrival()
                {
                    cluster.after(delay, |_| drop(reply.send(outcome)));
                }
            });
        };
        self.cluster
            .after(delay, move |cluster| cluster.on_node(node, arrive));
    }
}
