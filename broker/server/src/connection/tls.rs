//! A connection's I/O under TLS. Records are copied here, to be encrypted and decrypted.

use std::io::{ErrorKind, IoSlice, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use compio::driver::op::{Interest, PollOnce};
use rustls::{ServerConfig, ServerConnection};

use super::state::TcpConnection;
use super::tls_session::Session;
use penstock_node::connection::Closing;
use penstock_node::connection::Connection;
use penstock_node::context::Context;
use penstock_node::env::Env;

impl TcpConnection {
    /// Does a server's handshake, before anything else is read or sent.
    pub async fn accept_tls(
        &self,
        config: Arc<ServerConfig>,
        context: &Context<impl Env>,
    ) -> Result<Box<Session>, Closing> {
        let refused = |cause: rustls::Error| Closing::Tls(cause.to_string());
        let mut tls = ServerConnection::new(config).map_err(refused)?;
        let mut socket = &*self.socket;
        while tls.is_handshaking() || tls.wants_write() {
            let (transferred, interest) = match tls.wants_write() {
                true => (tls.write_tls(&mut socket), Interest::Writable),
                false => (tls.read_tls(&mut socket), Interest::Readable),
            };
            match transferred {
                Ok(1..) if matches!(interest, Interest::Writable) => {}
                Ok(1..) => {
                    let outcome;
                    (outcome, tls) = context
                        .run_blocking(|| (tls.process_new_packets(), tls))
                        .await?;
                    if let Err(cause) = outcome {
                        // The alert tells the client why.
                        let _ = tls.write_tls(&mut socket);
                        return Err(refused(cause));
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.ready(interest).await,
                _ => return Err(Closing::Gone),
            }
        }
        Ok(Session::new(tls))
    }

    /// Has all bytes go through `session` from now on, and gives back the session that it replaces.
    pub fn replace_session(&self, session: Option<Box<Session>>) -> Option<Box<Session>> {
        self.session.replace(session)
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// Receives up to `room` bytes, or else waits for more to arrive and gives `None`.
    pub(super) async fn receive_tls(&self, buffer: &mut BytesMut, room: usize) -> Option<usize> {
        let started = Instant::now();
        let decrypted = self.with_session(|session| session.decrypt(&self.socket, buffer, room));
        let received = decrypted.unwrap_or_else(|cause| {
            self.finish(Closing::Tls(cause.to_string()));
            Some(0)
        });
        self.yield_after(started.elapsed()).await;
        if received.is_none() {
            self.ready(Interest::Readable).await;
        }
        received
    }

    pub(super) async fn send_tls(
        self: &Rc<Self>,
        mut rest: &mut [IoSlice<'_>],
    ) -> Result<(), Closing> {
        while !rest.is_empty() {
            let started = Instant::now();
            let encrypted = self.with_session(|it| it.tls.writer().write_vectored(rest));
            self.yield_after(started.elapsed()).await;
            IoSlice::advance_slices(&mut rest, encrypted.map_err(|_| Closing::Gone)?);
            while self.with_session(|it| it.tls.wants_write()) {
                match self.with_session(|it| it.tls.write_tls(&mut &*self.socket)) {
                    Ok(_) => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable().await,
                    Err(_) => return Err(Closing::Gone),
                }
            }
        }
        Ok(())
    }

    fn with_session<T>(&self, act: impl FnOnce(&mut Session) -> T) -> T {
        act(self
            .session
            .borrow_mut()
            .as_mut()
            .expect("the connection is secured"))
    }

    async fn ready(&self, interest: Interest) {
        let _ = compio::runtime::submit(PollOnce::new(self.socket.clone(), interest)).await;
    }
}
