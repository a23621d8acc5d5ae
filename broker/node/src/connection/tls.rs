//! TLS under a connection. Records are copied here, since they must be sealed and opened.

use std::io::{BufRead, ErrorKind, IoSlice, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use compio::driver::op::{Interest, PollOnce};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustls::{ServerConfig, ServerConnection};

use super::{Aside, Closing, Connection};

/// The most that is read from the socket at once, and that is sealed before it is written.
const STRETCH_BYTES: usize = 128 << 10;

pub struct Session {
    tls: rustls::Connection,
    /// Read from the socket. It has no memory while the connection is idle.
    sealed: Vec<u8>,
    /// How much of that has been opened.
    opened: usize,
}

impl Session {
    /// Takes a session whose handshake is over.
    pub fn new(tls: impl Into<rustls::Connection>) -> Box<Session> {
        let mut tls = tls.into();
        tls.set_buffer_limit(Some(STRETCH_BYTES));
        Box::new(Session {
            tls,
            sealed: Vec::new(),
            opened: 0,
        })
    }

    pub fn peer_certificates(&self) -> Option<&[rustls::pki_types::CertificateDer<'static>]> {
        self.tls.peer_certificates()
    }

    /// Adds up to `room` bytes to `buffer`, of those that have arrived. Gives `None` if there are
    /// none yet, and 0 if the stream has ended or broken.
    fn open(
        &mut self,
        connection: &Connection,
        buffer: &mut BytesMut,
        room: usize,
    ) -> Option<usize> {
        let mut filled = 0;
        while filled < room {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok(plain @ [_, ..]) => {
                    let count = plain.len().min(room - filled);
                    buffer.extend_from_slice(&plain[..count]);
                    reader.consume(count);
                    filled += count;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => break,
            }
            if self.opened == self.sealed.len() {
                (self.sealed, self.opened) = (Vec::new(), 0);
                // Returning here bounds the work, even on records that hold no bytes.
                if filled > 0 {
                    break;
                }
                self.sealed.reserve_exact(STRETCH_BYTES);
                match recv(
                    &connection.socket,
                    spare_capacity(&mut self.sealed),
                    RecvFlags::empty(),
                ) {
                    Ok((1.., _)) => {}
                    Err(Errno::AGAIN | Errno::INTR) => {
                        self.sealed = Vec::new();
                        return None;
                    }
                    _ => break,
                }
            }
            let Ok(count @ 1..) = self.tls.read_tls(&mut &self.sealed[self.opened..]) else {
                break;
            };
            self.opened += count;
            match self.tls.process_new_packets() {
                Ok(state)
                    if self.opened == self.sealed.len()
                        && filled + state.plaintext_bytes_to_read() == 0 =>
                {
                    return state.peer_has_closed().then_some(0);
                }
                Ok(_) => {}
                Err(cause) => {
                    connection.finish(Closing::Tls(cause.to_string()));
                    return Some(0);
                }
            }
        }
        Some(filled)
    }
}

impl Connection {
    /// Does a server's handshake, before anything else is read or sent.
    pub async fn shake_hands(
        &self,
        config: Arc<ServerConfig>,
        aside: &Aside,
    ) -> Result<Box<Session>, Closing> {
        let refused = |cause: rustls::Error| Closing::Tls(cause.to_string());
        let (mut tls, mut socket) = (
            ServerConnection::new(config).map_err(refused)?,
            &*self.socket,
        );
        while tls.is_handshaking() || tls.wants_write() {
            let (moved, interest) = match tls.wants_write() {
                true => (tls.write_tls(&mut socket), Interest::Writable),
                false => (tls.read_tls(&mut socket), Interest::Readable),
            };
            match moved {
                Ok(1..) if matches!(interest, Interest::Writable) => {}
                Ok(1..) => {
                    let outcome;
                    (outcome, tls) = aside.run(|| (tls.process_new_packets(), tls)).await?;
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

    /// Has all bytes go through `session` from now on, and gives the one that they went through.
    pub fn secure(&self, session: Option<Box<Session>>) -> Option<Box<Session>> {
        self.session.replace(session)
    }

    pub(super) fn is_secured(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// Receives up to `room` bytes, or else waits for more to arrive and gives `None`.
    pub(super) async fn receive_sealed(&self, buffer: &mut BytesMut, room: usize) -> Option<usize> {
        let started = Instant::now();
        let received = self.with_session(|session| session.open(self, buffer, room));
        self.rest_after(started.elapsed()).await;
        if received.is_none() {
            self.ready(Interest::Readable).await;
        }
        received
    }

    pub(super) async fn send_sealed(
        self: &Rc<Self>,
        mut rest: &mut [IoSlice<'_>],
    ) -> Result<(), Closing> {
        while !rest.is_empty() {
            let started = Instant::now();
            let sealed = self.with_session(|it| it.tls.writer().write_vectored(rest));
            self.rest_after(started.elapsed()).await;
            IoSlice::advance_slices(&mut rest, sealed.map_err(|_| Closing::Gone)?);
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
