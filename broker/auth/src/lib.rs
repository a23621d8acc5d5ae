//! Who is on a connection, what they may do, and how fast.
//!
//! - A connection has one principal, from before its first real request to its end.
//! - What no ACL allows is denied, once ACLs are on.
//! - No error or log line here holds a password, a key or a token.
//!
//! Nothing here touches a socket. Handshakes and password hashing take milliseconds, so callers
//! run [`Tls::server`] and [`Exchange::step`] off their own threads.

mod any_name;
mod authorizer;
mod client;
mod listener;
mod principal;
mod quota;
mod sasl;
mod security;
mod stores;
mod subject;
mod tls;

pub use self::authorizer::{Authorizer, Resource};
pub use self::client::load_connector;
pub use self::listener::ListenerSecurity;
pub use self::principal::{Principal, anonymous, principal};
pub use self::quota::{Meter, Meters};
pub use self::sasl::{Exchange, Step};
pub use self::security::Security;
pub use self::tls::Tls;
