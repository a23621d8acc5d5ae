//! Opens a connection between two nodes' controllers: TLS, the greeting, then a login.
//!
//! Kafka's requests aren't spoken here, so SASL tokens have frames of their own, each with its
//! length as a big-endian `u32` before it:
//!
//! ```text
//! caller    the mechanism's name, and then each of its tokens
//! listener  for each token: 0 and its own token, or 1 for a refusal
//! ```

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use penstock_auth::{Exchange, ListenerSecurity, Principal, Step, Tls};
use penstock_config::Address;
use penstock_protocol::sasl::Login;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::wire::{self, Codec, invalid};
use crate::local_state::LocalState;

const MAX_TOKEN_BYTES: u32 = 4096;
const ACCEPTED: u8 = 0;
const REFUSED: u8 = 1;

/// Bounds the threads that a flood of logins can take.
static HASHING: Semaphore = Semaphore::const_new(2);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;

/// A connection that has been through the handshake.
pub(crate) struct Opened {
    pub stream: Stream,
    pub codec: Codec,
}

/// The calling side of the handshake.
pub(crate) async fn connect(
    address: Address,
    listener_security: Arc<ListenerSecurity>,
) -> io::Result<Opened> {
    let Address { host, port } = address;
    let socket = TcpStream::connect((&*host, port)).await?;
    wire::prepare(&socket)?;
    let mut stream: Stream = match with_tls(&listener_security, Tls::client).await? {
        None => Box::new(socket),
        Some(config) => {
            let config = config.map_err(|cause| invalid(cause.to_string()))?;
            let name = ServerName::try_from(host).map_err(|cause| invalid(cause.to_string()))?;
            Box::new(TlsConnector::from(config).connect(name, socket).await?)
        }
    };
    let codec = wire::greet(&mut stream, wire::VERSIONS).await?;
    if let Some(login) = listener_security
        .sasl
        .as_ref()
        .and_then(|sasl| sasl.login.as_ref())
    {
        log_in(&mut stream, login).await?;
    }
    Ok(Opened { stream, codec })
}

/// The listening side of the handshake. It fails unless the caller is a member of the cluster.
pub(crate) async fn accept(
    socket: TcpStream,
    from: IpAddr,
    local: &LocalState,
) -> io::Result<Opened> {
    let listener_security = local.security.for_quorum();
    let mut who = penstock_auth::anonymous();
    wire::prepare(&socket)?;
    let mut stream: Stream = match (
        with_tls(listener_security, Tls::server).await?,
        &listener_security.tls,
    ) {
        (Some(config), Some(tls)) => {
            let stream = TlsAcceptor::from(config).accept(socket).await?;
            if listener_security.sasl.is_none() {
                who = (tls.principal(stream.get_ref().1.peer_certificates())).map_err(invalid)?;
            }
            Box::new(stream)
        }
        _ => Box::new(socket),
    };
    let codec = wire::greet(&mut stream, wire::VERSIONS).await?;
    if listener_security.sasl.is_some() {
        who = accept_login(&mut stream, local).await?;
    }
    let access = local.image().access.clone();
    (local
        .security
        .check_member(listener_security, &access, &who, from))
    .map_err(invalid)?;
    Ok(Opened { stream, codec })
}

/// Calls `get` off this thread, since it may read the TLS files again. `None` without TLS.
async fn with_tls<T: Send + 'static>(
    listener_security: &Arc<ListenerSecurity>,
    get: fn(&Tls) -> T,
) -> io::Result<Option<T>> {
    if listener_security.tls.is_none() {
        return Ok(None);
    }
    let listener_security = listener_security.clone();
    run_blocking(move || listener_security.tls.as_ref().map(get)).await
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let _permit = HASHING.acquire().await;
    Ok(spawn_blocking(work).await?)
}

async fn log_in(stream: &mut Stream, login: &Login) -> io::Result<()> {
    send(stream, login.mechanism().name().as_bytes()).await?;
    let (mut claim, first) = login.begin();
    let mut next = Some(first);
    while let Some(token) = next {
        send(stream, &token).await?;
        let reply = receive(stream).await?;
        if reply.first() != Some(&ACCEPTED) {
            return Err(invalid(format!("it refused the login of {login:?}")));
        }
        let answered;
        (answered, claim) = run_blocking(move || (claim.answer(&reply[1..]), claim)).await?;
        next = answered.map_err(|cause| invalid(cause.to_string()))?;
    }
    Ok(())
}

async fn accept_login(stream: &mut Stream, local: &LocalState) -> io::Result<Principal> {
    let security = &local.security;
    let name = receive(stream).await?;
    let mut exchange = Exchange::begin(security.for_quorum(), &String::from_utf8_lossy(&name));
    loop {
        let token = receive(stream).await?;
        let access = local.image().access.clone();
        let refuse_at = Instant::now() + security.settings.failure_delay;
        let stepped = match exchange.take() {
            Some(exchange) => run_blocking(move || exchange.step(&token, &access)).await?,
            None => Err("its mechanism is not among sasl.enabled.mechanisms".to_owned()),
        };
        let (step, token) = match stepped {
            Ok(stepped) => stepped,
            Err(cause) => {
                sleep_until(refuse_at).await;
                send(stream, &[REFUSED]).await?;
                return Err(invalid(format!("authentication failed: {cause}")));
            }
        };
        send(stream, &[&[ACCEPTED], &token[..]].concat()).await?;
        match step {
            Step::More(next) => exchange = Some(next),
            Step::Done(who) => return Ok(who),
        }
    }
}

async fn send(stream: &mut Stream, token: &[u8]) -> io::Result<()> {
    let frame = [&(token.len() as u32).to_be_bytes(), token].concat();
    stream.write_all(&frame).await?;
    stream.flush().await
}

async fn receive(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > MAX_TOKEN_BYTES {
        return Err(invalid("a token of the login is too long"));
    }
    let mut token = vec![0; length as usize];
    stream.read_exact(&mut token).await?;
    Ok(token)
}
