//! The requests that administer ACLs, users and quotas. Each first catches up with the quorum.

pub(super) mod acls;
mod changes;
pub(super) mod quotas;
pub(super) mod users;
