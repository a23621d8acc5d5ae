//! A client's connection: frames in, replies out in the order of their requests.
//!
//! Nothing here knows what a request means. Every wait is on this connection's socket or on the
//! shard's byte budget, so a slow or silent client holds up only itself.

mod blocking;
mod budget;
mod closing;
mod quotas;
mod receive;
mod replies;
mod reply;
mod send;
mod session;
mod slot;
mod state;
mod tls;
mod watchdog;

use std::io;
use std::net::TcpStream;

pub use blocking::BlockingLimiter;
pub use budget::{Budget, MemoryPermit};
pub use closing::Closing;
pub use quotas::{ConnectionPermit, ConnectionQuotas};
pub use receive::Receiver;
pub use reply::{Part, Reply};
pub use session::Session;
pub use slot::Slot;
pub use state::Connection;

/// Sets a socket up as a [`Connection`] needs it.
pub(crate) fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_nodelay(true)?;
    Ok(rustix::net::sockopt::set_socket_keepalive(socket, true)?)
}
