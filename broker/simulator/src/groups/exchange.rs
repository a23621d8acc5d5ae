//! Turns a member's request into its Kafka request, and hands that to a broker.

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kafka_protocol::messages::OffsetFetchRequest;
use kafka_protocol::protocol;
use penstock_coordinator::group::{Request, Response};

use crate::session::Session;

type Pending = LocalBoxFuture<'static, Option<Response>>;

pub(super) fn exchange(session: &Session, version: i16, request: Request) -> Pending {
    match request {
        Request::Join(it) => ask(session, version, it, Response::Join),
        Request::Sync(it) => ask(session, version, it, Response::Sync),
        Request::Heartbeat(it) => ask(session, version, it, Response::Heartbeat),
        Request::Leave(it) => ask(session, version, it, Response::Leave),
        Request::ConsumerHeartbeat(it) => ask(session, version, it, Response::ConsumerHeartbeat),
        Request::Commit(it) => ask(session, version, it, Response::Commit),
        Request::FetchOffsets(group) => {
            let request = OffsetFetchRequest::default().with_groups(vec![group]);
            ask(session, version, request, |mut it| {
                Response::FetchOffsets(it.groups.remove(0))
            })
        }
        _ => unreachable!("no member sends this"),
    }
}

fn ask<R: protocol::Request + 'static>(
    session: &Session,
    version: i16,
    request: R,
    wrap: fn(R::Response) -> Response,
) -> Pending {
    let response = session.ask(version, &request);
    response
        .map(move |response| response.map(wrap))
        .boxed_local()
}
