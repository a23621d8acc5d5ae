//! Runs `openraft`, finds the leader, and carries commands to it and committed entries back.

mod disk_watch;
mod leader;
pub(crate) mod network;
mod pull;
mod receive;
mod route;
pub(crate) mod submit;
pub(crate) mod voter;
