//! Measurements with no broker and no network: of a disk, and of the engine on it.

#[allow(dead_code, reason = "no command uses it yet")]
pub(crate) mod probe;
