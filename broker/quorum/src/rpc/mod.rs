//! The protocol that nodes speak on the controller listener, and both ends of its connections.

mod dispatch;
mod handshake;
pub(crate) mod link;
pub(crate) mod listen;
pub(crate) mod messages;
pub(crate) mod wire;
