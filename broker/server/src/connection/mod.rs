//! A TCP connection: frames in, replies out in the order of their requests.
//!
//! Nothing here knows what a request means. Every wait is on this connection's socket or on the
//! shard's byte budget, so a slow or silent client holds up only itself.

mod quotas;
mod receive;
mod send;
mod session;
mod state;
mod tls;
mod watchdog;

pub(crate) use self::quotas::{ConnectionPermit, ConnectionQuotas};
pub(crate) use self::receive::Receiver;
pub(crate) use self::session::Session;
pub(crate) use self::state::{TcpConnection, prepare};
