//! SaslHandshake and SaslAuthenticate, and which requests a connection may send when.
//!
//! Until a login has succeeded, and again once it has expired or another has begun, any other
//! request closes the connection. So does a login that fails.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use penstock_auth::{Exchange, ListenerSecurity, Principal, Step};
use penstock_engine::disk::Clock;
use penstock_protocol::Head;
use penstock_protocol::sasl::Mechanism;

use super::codec::{decode, encode};
use crate::connection::{Closing, Connection, Reply};
use crate::context::Context;
use crate::env::Env;

const FIRST_FRAMED_VERSION: i16 = 1;

pub(super) struct Login {
    listener_security: Arc<ListenerSecurity>,
    /// Set by the first login. A later one must be for the same principal.
    principal: Option<Principal>,
    mechanism: Option<Mechanism>,
    expires_at: Option<Duration>,
    exchange: Option<Box<Exchange>>,
    /// Whether the exchange's tokens come as bare frames, as after version 0 of the handshake.
    is_bare: bool,
}

impl Login {
    pub fn new(listener_security: Arc<ListenerSecurity>, principal: Option<Principal>) -> Login {
        Login {
            listener_security,
            principal,
            mechanism: None,
            expires_at: None,
            exchange: None,
            is_bare: false,
        }
    }

    /// The connection's principal, unless its login has expired or another is under way.
    pub fn principal(&self, clock: &impl Clock) -> Option<&Principal> {
        let is_valid = self.exchange.is_none() && self.expires_at.is_none_or(|at| clock.now() < at);
        self.principal.as_ref().filter(|_| is_valid)
    }

    /// Whether the connection has never logged in, and so is under the first login's deadline.
    pub fn is_new(&self) -> bool {
        self.principal.is_none()
    }

    pub fn expects_bare_token(&self) -> bool {
        self.is_bare && self.exchange.is_some()
    }

    /// The principal for a request that needs a login. Without one, the connection is closed.
    pub fn require_principal(&self, clock: &impl Clock, api: ApiKey) -> Result<Principal, Closing> {
        self.principal(clock).cloned().ok_or_else(|| {
            Closing::Authentication(match self.principal {
                None => format!("{api:?} came before the login"),
                Some(_) => format!("{api:?} came before the login was renewed"),
            })
        })
    }

    /// Handles SaslHandshake or SaslAuthenticate.
    pub async fn handle<E: Env>(
        &mut self,
        context: &Context<E>,
        connection: &Rc<E::Connection>,
        head: &Head,
        body: Bytes,
    ) -> Result<(), Closing> {
        let (reply, outcome) = if head.api == ApiKey::SaslHandshake {
            let (response, outcome) = self.begin(head.version, &decode(head, body)?);
            (encode(head, &response), outcome)
        } else {
            let (response, outcome) = self.authenticate(context, decode(head, body)?).await;
            (encode(head, &response), outcome)
        };
        connection.replies().reserve().fill(reply);
        connection.replies().until_sent().await;
        // On a listener without SASL the reply has the error, and the connection stays open.
        outcome.or_else(|cause| {
            self.listener_security
                .sasl
                .as_ref()
                .map_or(Ok(()), |_| Err(cause))
        })
    }

    /// Handles a SASL token that came without a request header, and answers in the same way.
    pub async fn handle_bare<E: Env>(
        &mut self,
        context: &Context<E>,
        connection: &Rc<E::Connection>,
        token: Bytes,
    ) -> Result<(), Closing> {
        let token = self.step(context, token).await?;
        let frame = [&(token.len() as u32).to_be_bytes(), &token[..]].concat();
        connection
            .replies()
            .reserve()
            .fill(Reply::Bytes(frame.into()));
        connection.replies().until_sent().await;
        Ok(())
    }

    fn begin(
        &mut self,
        version: i16,
        request: &SaslHandshakeRequest,
    ) -> (SaslHandshakeResponse, Result<(), Closing>) {
        let accepted = self
            .listener_security
            .sasl
            .iter()
            .flat_map(|sasl| sasl.mechanisms.keys());
        let response = SaslHandshakeResponse::default()
            .with_mechanisms(accepted.map(|it| it.name().into()).collect());
        let is_in_turn = self.listener_security.sasl.is_some() && self.exchange.is_none();
        let (code, cause) = match Exchange::begin(&self.listener_security, &request.mechanism) {
            _ if !is_in_turn => (Code::IllegalSaslState, "a handshake came out of turn"),
            None => (
                Code::UnsupportedSaslMechanism,
                "the mechanism is not among sasl.enabled.mechanisms",
            ),
            Some(new) if self.mechanism.is_some_and(|old| old != new.mechanism) => {
                (Code::IllegalSaslState, "a renewal uses another mechanism")
            }
            Some(exchange) => {
                self.mechanism = Some(exchange.mechanism);
                self.is_bare = version < FIRST_FRAMED_VERSION;
                self.exchange = Some(exchange);
                return (response, Ok(()));
            }
        };
        (
            response.with_error_code(code.code()),
            Err(Closing::Authentication(cause.into())),
        )
    }

    async fn authenticate<E: Env>(
        &mut self,
        context: &Context<E>,
        request: SaslAuthenticateRequest,
    ) -> (SaslAuthenticateResponse, Result<(), Closing>) {
        let (code, message) = match self.exchange {
            None => (Code::IllegalSaslState, "SaslAuthenticate came out of turn"),
            Some(_) => (
                Code::SaslAuthenticationFailed,
                "Authentication failed: Invalid username or password",
            ),
        };
        let response = SaslAuthenticateResponse::default();
        match self.step(context, request.auth_bytes).await {
            Ok(token) => {
                let lifetime = self
                    .listener_security
                    .sasl
                    .as_ref()
                    .and_then(|sasl| sasl.lifetime);
                let lifetime = lifetime
                    .filter(|_| self.exchange.is_none())
                    .unwrap_or_default();
                let response = response
                    .with_auth_bytes(token.into())
                    .with_error_message(None);
                (
                    response.with_session_lifetime_ms(lifetime.as_millis() as i64),
                    Ok(()),
                )
            }
            Err(cause) => {
                let response = response.with_error_code(code.code());
                (
                    response.with_error_message(Some(message.into())),
                    Err(cause),
                )
            }
        }
    }

    /// Takes a token, and gives the one to send back. A token that the exchange refuses is
    /// answered after a fixed delay, so that the time doesn't reveal how far it got.
    async fn step<E: Env>(
        &mut self,
        context: &Context<E>,
        token: Bytes,
    ) -> Result<Vec<u8>, Closing> {
        let out_of_turn = || Closing::Authentication("a token came out of turn".into());
        let exchange = self.exchange.take().ok_or_else(out_of_turn)?;
        if (self.listener_security.sasl.as_ref())
            .is_some_and(|sasl| token.len() > sasl.max_frame_bytes)
        {
            let cause = "a token is larger than sasl.server.max.receive.size";
            return Err(Closing::Authentication(cause.into()));
        }
        let access = context.view().image.access.clone();
        let refuse_at = context.env().now() + context.config().security.failure_delay;
        let cause = match context
            .run_blocking(move || exchange.step(&token, &access))
            .await?
        {
            Ok((Step::More(exchange), token)) => {
                self.exchange = Some(exchange);
                return Ok(token);
            }
            Ok((Step::Done(who), token))
                if self.principal.as_ref().is_none_or(|old| *old == who) =>
            {
                let lifetime = self
                    .listener_security
                    .sasl
                    .as_ref()
                    .and_then(|sasl| sasl.lifetime);
                self.expires_at =
                    lifetime.and_then(|lifetime| context.env().now().checked_add(lifetime));
                self.principal = Some(who);
                return Ok(token);
            }
            Ok(_) => "a renewal is for another user".to_owned(),
            Err(cause) => cause,
        };
        let env = context.env();
        env.sleep(refuse_at.saturating_sub(env.now())).await;
        Err(Closing::Authentication(cause))
    }
}
