//! A TCP connection: frames in, replies out in the order of their requests.
//!
//! Nothing here knows what a request means. Every wait is on this connection's socket or on the
//! shard's byte budget, so a slow or silent client holds up only itself.

mod quotas;
mod receive;
mod send;
mod state;
mod tls;
mod tls_session;
mod watchdog;

pub(crate) use self::quotas::{ConnectionPermit, ConnectionQuotas};
pub(crate) use self::receive::Receiver;
pub(crate) use self::state::{TcpConnection, prepare};
pub(crate) use self::tls_session::Session;
