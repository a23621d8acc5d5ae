//! A small blocking client for one broker, for setting up and checking rather than for load.
//!
//! It neither retries nor reconnects. After an error other than
//! [`ClientError::NoCommonVersion`], open a new connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::Request;
use penstock_protocol::sasl::Login;
use penstock_protocol::{decode_response, encode_request, split_frame};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::error::{ClientError, socket_error};

const CLIENT_ID: &str = "penstock";

/// A request that was sent, to be handed to [`Client::receive`].
///
/// Drop it if no response will come, as for a produce with `acks=0`.
#[derive(Debug)]
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<fn() -> R>,
}

/// How connections are opened. Every [`Client`] comes from one.
#[derive(Clone, Debug)]
pub struct Connector {
    connect_timeout: Duration,
    io_timeout: Duration,
    tls: Option<Arc<ClientConfig>>,
    login: Option<Login>,
}

impl Default for Connector {
    fn default() -> Connector {
        Connector {
            connect_timeout: Duration::from_secs(10),
            io_timeout: Duration::from_secs(60),
            tls: None,
            login: None,
        }
    }
}

impl Connector {
    /// Allows this long, which must be more than zero, to connect and for each read or write.
    pub fn with_timeout(mut self, timeout: Duration) -> Connector {
        self.connect_timeout = timeout;
        self.io_timeout = timeout;
        self
    }

    /// Has connections use TLS.
    pub fn with_tls(mut self, config: Arc<ClientConfig>) -> Connector {
        self.tls = Some(config);
        self
    }

    /// Has connections log in by SASL, and again before their session ends.
    pub fn with_login(mut self, login: Login) -> Connector {
        self.login = Some(login);
        self
    }

    pub(crate) fn io_timeout(&self) -> Duration {
        self.io_timeout
    }

    /// Connects to `HOST:PORT`.
    pub fn connect(&self, addr: &str) -> Result<Client, ClientError> {
        let mut stream = self.open(addr).map_err(|cause| ClientError::Connect {
            addr: addr.to_owned(),
            cause,
        })?;
        let tls = self
            .tls
            .clone()
            .map(|it| tls_handshake(it, addr, &mut stream));
        let mut client = Client {
            tls: tls.transpose().map_err(socket_error)?.map(Box::new),
            stream,
            login: self.login.clone(),
            renew_at: None,
            received: BytesMut::new(),
            early: VecDeque::new(),
            last_correlation_id: 0,
            advertised: None,
        };
        client.log_in()?;
        Ok(client)
    }

    fn open(&self, addr: &str) -> io::Result<TcpStream> {
        let mut attempt = Err(io::Error::other("the name has no address"));
        for candidate in addr.to_socket_addrs()? {
            attempt = TcpStream::connect_timeout(&candidate, self.connect_timeout);
            if attempt.is_ok() {
                break;
            }
        }
        let stream = attempt?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.io_timeout))?;
        stream.set_write_timeout(Some(self.io_timeout))?;
        Ok(stream)
    }
}

fn tls_handshake(
    config: Arc<ClientConfig>,
    addr: &str,
    stream: &mut TcpStream,
) -> io::Result<ClientConnection> {
    let host = addr.rsplit_once(':').map_or(addr, |(host, _)| host);
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    let name = name.map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
    let mut session = ClientConnection::new(config, name).map_err(io::Error::other)?;
    while session.is_handshaking() || session.wants_write() {
        session.complete_io(stream)?;
    }
    Ok(session)
}

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn address(host: &str, port: i32) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// One connection to one broker.
#[derive(Debug)]
pub struct Client {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    login: Option<Login>,
    /// When to log in again: halfway through the lifetime of the SASL session.
    renew_at: Option<Instant>,
    received: BytesMut,
    /// Responses that were read before `receive` asked, as while a renewed login waited for its own.
    early: VecDeque<Bytes>,
    last_correlation_id: i32,
    advertised: Option<Vec<ApiVersion>>,
}

impl Client {
    /// Connects to `HOST:PORT`, allowing 10 s to connect and 60 s for each later read or write.
    pub fn connect(addr: &str) -> Result<Client, ClientError> {
        Connector::default().connect(addr)
    }

    /// Sends a request and waits for its response.
    pub fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let pending = self.send(version, request)?;
        self.receive(pending)
    }

    /// Sends a request without waiting. Responses must be received in the order of sending.
    pub fn send<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> Result<Pending<R>, ClientError> {
        if self.renew_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.log_in()?;
        }
        let correlation_id = self.last_correlation_id.wrapping_add(1);
        let mut frame = BytesMut::new();
        encode_request(&mut frame, version, correlation_id, CLIENT_ID, request)?;
        self.last_correlation_id = correlation_id;
        self.write(&frame).map_err(socket_error)?;
        Ok(Pending {
            correlation_id,
            version,
            request: PhantomData,
        })
    }

    /// Waits for the next response, which must be the one to `pending`.
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response, ClientError> {
        let frame = match self.early.pop_front() {
            Some(frame) => frame,
            None => self.read_frame()?,
        };
        // Checked before decoding, since another request's response has another layout.
        if let Some(got) = frame.first_chunk().copied().map(i32::from_be_bytes)
            && got != pending.correlation_id
        {
            return Err(ClientError::OutOfOrder {
                expected: pending.correlation_id,
                got,
            });
        }
        Ok(decode_response::<R>(frame, pending.version)?.1)
    }

    /// Waits until the next response has arrived, and leaves it for [`Client::receive`]. After
    /// [`ClientError::TimedOut`] the connection is still sound, and this may be called again.
    pub fn await_response(&mut self) -> Result<(), ClientError> {
        if self.early.is_empty() {
            let frame = self.read_frame()?;
            self.early.push_back(frame);
        }
        Ok(())
    }

    /// The highest of the `wanted` versions of `R` that the broker advertises.
    ///
    /// The first use asks the broker, so no other response may be outstanding then.
    pub fn negotiate<R: Request>(
        &mut self,
        wanted: RangeInclusive<i16>,
    ) -> Result<i16, ClientError> {
        if self.advertised.is_none() {
            self.advertised = Some(self.call(0, &ApiVersionsRequest::default())?.api_keys);
        }
        let mut advertised = self.advertised.iter().flatten();
        advertised
            .find(|api| api.api_key == R::KEY)
            .and_then(|api| {
                let lowest = api.min_version.max(R::VERSIONS.min).max(*wanted.start());
                let highest = api.max_version.min(R::VERSIONS.max).min(*wanted.end());
                (lowest <= highest).then_some(highest)
            })
            .ok_or(ClientError::NoCommonVersion {
                api_key: R::KEY,
                wanted,
            })
    }

    /// Changes how long each later read may take.
    pub fn set_read_timeout(&self, timeout: Duration) -> Result<(), ClientError> {
        self.stream
            .set_read_timeout(Some(timeout))
            .map_err(socket_error)
    }

    /// The socket and its TLS session, for a caller that goes on by itself. No response may be
    /// outstanding, and nothing renews the login.
    pub fn into_parts(self) -> (TcpStream, Option<ClientConnection>) {
        (self.stream, self.tls.map(|session| *session))
    }

    fn log_in(&mut self) -> Result<(), ClientError> {
        let Some(login) = self.login.clone() else {
            return Ok(());
        };
        let name = login.mechanism().name();
        let began = Instant::now();
        let offer = self.call_sasl(&SaslHandshakeRequest::default().with_mechanism(name.into()))?;
        if offer.error_code != 0 {
            let offered = Vec::from_iter(offer.mechanisms.iter().map(|name| name.as_str()));
            return Err(ClientError::Authentication(match offered.join(", ") {
                none if none.is_empty() => "this listener doesn't use SASL".to_owned(),
                offered => format!("this listener takes {offered}, not {name}"),
            }));
        }
        let (mut exchange, first) = login.begin();
        let mut next = Some(first);
        while let Some(token) = next {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
            let answer = self.call_sasl(&request)?;
            if answer.error_code != 0 {
                let reason = answer.error_message.unwrap_or_default();
                let reason = reason.trim_start_matches("Authentication failed: ");
                let message = format!("{reason} (error {})", answer.error_code);
                return Err(ClientError::Authentication(message));
            }
            let answered = exchange.answer(&answer.auth_bytes);
            next = answered.map_err(|cause| ClientError::Authentication(cause.to_string()))?;
            let lifetime = Duration::from_millis(answer.session_lifetime_ms.max(0) as u64);
            self.renew_at =
                (began.checked_add(lifetime / 2)).filter(|_| next.is_none() && !lifetime.is_zero());
        }
        Ok(())
    }

    /// Makes a SASL call at version 1. Responses to earlier requests are kept for `receive`.
    fn call_sasl<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let id = self.send(1, request)?.correlation_id;
        loop {
            let frame = self.read_frame()?;
            if frame.starts_with(&id.to_be_bytes()) {
                return Ok(decode_response::<R>(frame, 1)?.1);
            }
            self.early.push_back(frame);
        }
    }

    fn write(&mut self, frame: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            return self.stream.write_all(frame);
        };
        let mut stream = rustls::Stream::new(&mut **tls, &mut self.stream);
        stream.write_all(frame)?;
        stream.flush()
    }

    fn read_frame(&mut self) -> Result<Bytes, ClientError> {
        let mut chunk = [0; 16 * 1024];
        loop {
            if let Some(frame) = split_frame(&mut self.received)? {
                return Ok(frame);
            }
            let read = match &mut self.tls {
                Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(&mut chunk),
                None => self.stream.read(&mut chunk),
            };
            match read {
                Ok(0) => return Err(ClientError::Closed),
                Ok(read) => self.received.extend_from_slice(&chunk[..read]),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(socket_error(cause)),
            }
        }
    }
}
