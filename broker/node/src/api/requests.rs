//! Takes one connection's frames through the guard, the login and the quotas to their handlers.
//!
//! Produce requests are pipelined: the next request is read while earlier batches are on their way
//! to the disk. Any other request waits for the replies before it, and holds up those after it, so
//! a connection sees its requests take effect in order, as it does with Kafka.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, FetchRequest};
use penstock_auth::{ListenerSecurity, Principal};
use penstock_metadata::Traffic;
use penstock_protocol::{GuardError, Head, guard};

use super::caller::Caller;
use super::codec::{decode, encode};
use super::dispatch::{self, Handler, Handling, Incoming};
use super::fetch::{self, FetchState};
use super::login::Login;
use super::throttle::{Throttle, ThrottleDelay};
use super::{api_versions, produce};
use crate::connection::{Closing, Connection, MemoryPermit, Reply};
use crate::context::{Context, RequestKind};
use crate::env::Env;

/// The requests of one connection, and what they remember from one to the next.
pub struct Requests<E: Env> {
    context: Rc<Context<E>>,
    connection: Rc<E::Connection>,
    login: Login,
    throttle: Throttle,
    fetch_state: FetchState,
}

impl<E: Env> Requests<E> {
    /// Without a `principal`, the connection must log in.
    pub fn new(
        context: Rc<Context<E>>,
        connection: Rc<E::Connection>,
        listener_security: Arc<ListenerSecurity>,
        principal: Option<Principal>,
    ) -> Requests<E> {
        Requests {
            context,
            connection,
            login: Login::new(listener_security, principal),
            throttle: Throttle::default(),
            fetch_state: FetchState::default(),
        }
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.login.principal(self.context.env())
    }

    /// Handles one frame, and returns when the next may be read.
    pub async fn handle(
        &mut self,
        frame: Bytes,
        memory_permit: MemoryPermit,
    ) -> Result<(), Closing> {
        let started = self.context.usage.start(self.context.env());
        if self.login.expects_bare_token() {
            return Box::pin(
                self.login
                    .handle_bare(&self.context, &self.connection, frame),
            )
            .await;
        }
        let head = match guard(&frame, self.context.config().request_max_elements) {
            Ok(head) => head,
            Err(GuardError::UnsupportedVersion {
                api: ApiKey::ApiVersions,
                correlation_id,
                ..
            }) => {
                self.connection
                    .replies()
                    .reserve()
                    .fill(api_versions::unsupported(correlation_id));
                return Ok(());
            }
            Err(error @ GuardError::TooManyElements { .. }) => {
                return Err(Closing::BadRequest(format!(
                    "{error} (request.max.elements)"
                )));
            }
            Err(error) => return Err(Closing::BadRequest(error.to_string())),
        };
        match dispatch::handling(head.served) {
            Handling::Login => self.log_in(&head, frame, started).await,
            Handling::ApiVersions => self.api_versions(&head, frame, started).await,
            Handling::Produce => self.produce(head, frame, memory_permit, started).await,
            Handling::Fetch => self.fetch(&head, frame, memory_permit, started).await,
            Handling::InOrder(handler) => {
                self.in_order(handler, &head, frame, memory_permit, started)
                    .await
            }
        }
    }

    async fn log_in(
        &mut self,
        head: &Head,
        frame: Bytes,
        started: Option<Duration>,
    ) -> Result<(), Closing> {
        let body = frame.slice(head.body_start..);
        let step = self
            .login
            .handle(&self.context, &self.connection, head, body);
        let outcome = Box::pin(step).await;
        self.context
            .usage
            .finish(self.context.env(), RequestKind::of(head.api), started);
        outcome
    }

    async fn api_versions(
        &self,
        head: &Head,
        frame: Bytes,
        started: Option<Duration>,
    ) -> Result<(), Closing> {
        // ApiVersions may come before the first login, but not while a login is due for renewal.
        if !self.login.is_new() {
            self.login.require_principal(self.context.env(), head.api)?;
        }
        let request = decode(head, frame.slice(head.body_start..))?;
        let response = api_versions::handle(head.version, &request);
        self.connection
            .replies()
            .reserve()
            .fill(encode(head, &response));
        self.finish(head, started).await;
        Ok(())
    }

    async fn produce(
        &mut self,
        head: Head,
        frame: Bytes,
        memory_permit: MemoryPermit,
        started: Option<Duration>,
    ) -> Result<(), Closing> {
        let principal = self.login.require_principal(self.context.env(), head.api)?;
        let mut throttle_delay = self
            .admit(&principal, &head, &frame, Traffic::Produce)
            .await?;
        let request = decode(&head, frame.slice(head.body_start..))?;
        let throttle_ms = throttle_delay.record(&self.context, frame.len());
        self.context.usage.produced(frame.len());
        drop(frame);
        let arrival = produce::Arrival {
            head,
            throttle_ms,
            started,
        };
        produce::handle(
            &self.context,
            &self.connection,
            &principal,
            arrival,
            request,
            memory_permit,
        )
        .await;
        self.throttle
            .wait(&self.context, &*self.connection, &throttle_delay)
            .await
    }

    async fn fetch(
        &mut self,
        head: &Head,
        frame: Bytes,
        memory_permit: MemoryPermit,
        started: Option<Duration>,
    ) -> Result<(), Closing> {
        let principal = self.login.require_principal(self.context.env(), head.api)?;
        let mut throttle_delay = self.admit(&principal, head, &frame, Traffic::Fetch).await?;
        self.connection.replies().until_ready().await;
        let slot = self.connection.replies().reserve();
        let answer = self.answer_fetch(&principal, &mut throttle_delay, head, frame, memory_permit);
        let reply = Box::pin(answer).await.unwrap_or_else(Reply::Close);
        self.context.usage.fetched(&reply);
        slot.fill(reply);
        self.finish(head, started).await;
        self.throttle
            .wait(&self.context, &*self.connection, &throttle_delay)
            .await
    }

    async fn answer_fetch(
        &mut self,
        principal: &str,
        throttle_delay: &mut ThrottleDelay,
        head: &Head,
        frame: Bytes,
        memory_permit: MemoryPermit,
    ) -> Result<Reply<E::File>, Closing> {
        let body = frame.slice(head.body_start..);
        drop(frame);
        let caller = Caller::new(&self.context, &*self.connection, principal, head.version);
        let request: FetchRequest = decode(head, body)?;
        fetch::check(&request)?;
        Ok(fetch::handle(
            &caller,
            throttle_delay,
            &mut self.fetch_state,
            head,
            request,
            memory_permit,
        )
        .await)
    }

    async fn in_order(
        &self,
        handler: Handler<E>,
        head: &Head,
        frame: Bytes,
        memory_permit: MemoryPermit,
        started: Option<Duration>,
    ) -> Result<(), Closing> {
        let principal = self.login.require_principal(self.context.env(), head.api)?;
        self.connection.replies().until_ready().await;
        let slot = self.connection.replies().reserve();
        let client_id = head.client_id(&frame).into_owned();
        let body = frame.slice(head.body_start..);
        drop(frame);
        let caller = Caller::new(&self.context, &*self.connection, &principal, head.version);
        let incoming = Incoming {
            caller: &caller,
            head,
            client_id,
            body,
            memory_permit: &memory_permit,
        };
        let reply = handler(incoming).await.unwrap_or_else(Reply::Close);
        // Neither the metadata view nor the request's share of the memory budget is kept while a
        // slow client reads the reply.
        drop(caller);
        drop(memory_permit);
        slot.fill(reply);
        self.finish(head, started).await;
        Ok(())
    }

    /// Finds the quota that a produce or a fetch counts against, if the cluster has any quotas.
    async fn admit(
        &mut self,
        principal: &str,
        head: &Head,
        frame: &[u8],
        traffic: Traffic,
    ) -> Result<ThrottleDelay, Closing> {
        if self.context.view().image.access.quotas.is_empty() {
            return Ok(ThrottleDelay::default());
        }
        let client_id = head.client_id(frame);
        self.throttle
            .admit(
                &self.context,
                &*self.connection,
                principal,
                &client_id,
                traffic,
            )
            .await
    }

    /// Records a request's duration, and waits until its reply has been sent. Such a reply can be
    /// large, so a connection has one at a time.
    async fn finish(&self, head: &Head, started: Option<Duration>) {
        self.context
            .usage
            .finish(self.context.env(), RequestKind::of(head.api), started);
        self.connection.replies().until_sent().await;
    }
}
