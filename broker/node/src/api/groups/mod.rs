//! The requests that a group coordinator answers.

pub(super) mod admin;
pub(super) mod authorize;
pub(super) mod client;
pub(super) mod forward;
pub(super) mod offset_fetch;
