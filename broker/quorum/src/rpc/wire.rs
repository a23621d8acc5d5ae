//! The framing of the controller listener's protocol. Integers are big-endian.
//!
//! ```text
//! greeting   "PNSTKQRM" | min: u32 | max: u32        each way, once
//! login      where the listener asks for one          see `handshake`
//! frame*     length: u32 | JSON                      a `Request`, or a `Response` with its id
//! ```
//!
//! A greeting has the versions of the protocol that its sender speaks, and both ends use the highest
//! that they share. The greeting itself is the same in every version.
//!
//! Responses come in any order. A frame's memory grows only as its bytes arrive, and large frames
//! are encoded and decoded off the controller's thread, which must keep time for elections.

use std::io;
use std::time::Duration;

use penstock_protocol::{VERSION_WITHOUT_RANGE, VersionRange};
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

pub(crate) const MAGIC: &[u8; 8] = b"PNSTKQRM";
pub(crate) const VERSIONS: VersionRange = VersionRange { min: 2, max: 2 };
pub(crate) const MAX_FRAME_BYTES: u32 = 256 << 20;
pub(crate) const LARGE_FRAME_BYTES: u32 = 256 << 10;
/// How long sent bytes may go unacknowledged. It bounds what queues for a peer that hangs, and
/// spares a healed network TCP's long retransmission delays.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// Sets the socket options of a connection between two nodes.
pub(crate) fn prepare(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(DEAD_PEER_TIMEOUT))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(DEAD_PEER_TIMEOUT))
}

pub(crate) fn greeting(versions: VersionRange) -> Vec<u8> {
    let range = [versions.min, versions.max].map(u32::to_be_bytes);
    [&MAGIC[..], range.as_flattened()].concat()
}

/// Exchanges greetings, and settles on the highest version that both ends speak.
pub(crate) async fn greet(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ours: VersionRange,
) -> io::Result<Codec> {
    stream.write_all(&greeting(ours)).await?;
    stream.flush().await?;
    let mut magic = [0; MAGIC.len()];
    stream.read_exact(&mut magic).await?;
    if magic != *MAGIC {
        return Err(invalid(
            "it doesn't speak the protocol of Penstock's quorum",
        ));
    }
    let min = stream.read_u32().await?;
    let max = match min {
        VERSION_WITHOUT_RANGE => min,
        _ => stream.read_u32().await?,
    };
    match ours.settle(VersionRange { min, max }, "quorum") {
        Ok(version) => Ok(Codec { version }),
        Err(cause) => Err(invalid(cause.to_string())),
    }
}

/// Encodes and decodes the messages of one connection, at the version that its ends settled on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Codec {
    pub version: u32,
}

impl Codec {
    pub(crate) async fn encode(
        self,
        message: impl Serialize + Send + 'static,
        is_large: bool,
    ) -> io::Result<Vec<u8>> {
        let encode = move || {
            let mut frame = vec![0; 4];
            serde_json::to_writer(&mut frame, &message)?;
            let length = check_length(frame.len() - 4)?;
            frame[..4].copy_from_slice(&length.to_be_bytes());
            Ok(frame)
        };
        if is_large {
            spawn_blocking(encode).await?
        } else {
            encode()
        }
    }

    pub(crate) async fn read_message<T: DeserializeOwned + Send + 'static>(
        self,
        stream: &mut (impl AsyncRead + Unpin),
        length: u32,
    ) -> io::Result<T> {
        let mut json = Vec::new();
        if stream.take(length.into()).read_to_end(&mut json).await? < length as usize {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let decode = move || {
            serde_json::from_slice(&json).map_err(|error| {
                // The error's own text would repeat the peer's bytes.
                invalid(format!(
                    "a message of version {} is malformed at byte {}",
                    self.version,
                    error.column()
                ))
            })
        };
        if length >= LARGE_FRAME_BYTES {
            spawn_blocking(decode).await?
        } else {
            decode()
        }
    }
}

fn check_length(length: usize) -> io::Result<u32> {
    let fitting = u32::try_from(length).ok();
    fitting
        .filter(|length| *length <= MAX_FRAME_BYTES)
        .ok_or_else(|| {
            invalid(format!(
                "a message of {length} bytes exceeds the limit of {MAX_FRAME_BYTES}"
            ))
        })
}

pub(crate) async fn read_length(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<u32> {
    check_length(stream.read_u32().await? as usize)
}

/// Writes each frame whole, whatever becomes of the task that queued it.
pub(crate) async fn write_frames(
    mut stream: impl AsyncWrite + Unpin,
    mut frames: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    while let Some(frame) = frames.recv().await {
        stream.write_all(&frame).await?;
        stream.flush().await?;
    }
    Ok(())
}

pub(crate) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
