//! The names and ids that a group keeps, and the limit on their length.

use std::sync::Arc;

/// The longest id of a group, member, instance or rack, and the longest protocol name. Ids are
/// repeated in many records, so a long one would multiply.
pub(super) const MAX_NAME_BYTES: usize = 1024;

pub(super) type Name = Arc<str>;
