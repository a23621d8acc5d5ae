//! The version of the lab's JSON.

/// Every result carries it, and `bench report` reads no other.
pub(crate) const FORMAT_VERSION: u32 = 1;
