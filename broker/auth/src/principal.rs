//! The name by which ACLs and quotas know a client.

use std::sync::Arc;

/// `User:<name>`.
pub type Principal = Arc<str>;

pub fn principal(user: &str) -> Principal {
    format!("User:{user}").into()
}

/// The principal of a connection that has not authenticated.
pub fn anonymous() -> Principal {
    principal("ANONYMOUS")
}
