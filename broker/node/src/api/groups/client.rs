//! Takes a request to the shard of its group's coordinator, and brings the response back.

use futures_util::future::Either;
use penstock_coordinator::group::{Client, ClientRequest, OFFSETS_TOPIC, Request, Response};
use penstock_metadata::PartitionId;

use super::authorize;
use crate::api::caller::Caller;
use crate::api::find_coordinator::locate;
use crate::connection::Connection;
use crate::env::Env;
use crate::mailbox::ShardId;

/// Sends one caller's requests to group coordinators.
pub(in crate::api) struct GroupClient<'a, E: Env> {
    pub caller: &'a Caller<'a, E>,
    /// The client's id and host, as the coordinator records them.
    identity: Client,
}

impl<'a, E: Env> GroupClient<'a, E> {
    pub fn new(caller: &'a Caller<'a, E>, client_id: String) -> GroupClient<'a, E> {
        let identity = Client {
            id: client_id,
            host: format!(
                "/{}",
                caller.connection.client_address().ip().to_canonical()
            ),
        };
        GroupClient { caller, identity }
    }
}

impl<E: Env> GroupClient<'_, E> {
    /// Sends a request to its group's coordinator at once, and gives a future of the response.
    pub(super) fn ask(&self, mut request: Request) -> impl Future<Output = Response> {
        let mut withheld = None;
        let place =
            authorize::request(self.caller, self.caller.version, &mut request).and_then(|answer| {
                withheld = answer;
                locate(
                    self.caller.context,
                    OFFSETS_TOPIC,
                    request.group_id().unwrap_or_default(),
                )
            });
        let response = match place {
            Ok((shard, id)) => Either::Left(self.ask_at(shard, id, request)),
            Err(failure) => Either::Right(std::future::ready(
                request.failure(self.caller.version, failure.code()),
            )),
        };
        async { authorize::response(self.caller, response.await, withheld) }
    }

    /// Sends a request to the coordinator of one partition of the offsets topic. Checks no ACL.
    pub(super) fn ask_at(
        &self,
        shard: ShardId,
        id: PartitionId,
        request: Request,
    ) -> impl Future<Output = Response> + Unpin + use<E> {
        let (reply_handle, response) = self.caller.context.shard_sender.reply_channel();
        let asked = ClientRequest {
            client: self.identity.clone(),
            version: self.caller.version,
            request,
        };
        self.caller.context.shard_sender.send(shard, move |owner| {
            let replier = owner.clone();
            let respond =
                Box::new(move |response| replier.shard_sender.answer(reply_handle, response));
            owner.coordinators.groups.submit(id, asked, respond);
        });
        response
    }

    /// Asks about many groups, a few at a time so that the shards' other work goes on.
    pub(super) async fn ask_each(
        &self,
        mut requests: impl Iterator<Item = Request>,
    ) -> Vec<Response> {
        const AT_ONCE: usize = 256;
        let mut responses = Vec::new();
        loop {
            let asked: Vec<_> = requests
                .by_ref()
                .take(AT_ONCE)
                .map(|request| self.ask(request))
                .collect();
            if asked.is_empty() {
                return responses;
            }
            for response in asked {
                responses.push(response.await);
            }
        }
    }
}

pub(super) fn unexpected_response() -> ! {
    unreachable!("a coordinator answers a request with its own kind of response")
}
