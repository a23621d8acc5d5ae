//! The SASL mechanisms PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512, as tokens without any transport.

mod client;
mod error;
mod login;
mod mechanism;
mod plain;
mod scram;

pub use self::client::ClientExchange;
pub use self::error::SaslError;
pub use self::login::Login;
pub use self::mechanism::Mechanism;
pub use self::plain::read_plain;
pub use self::scram::{Challenge, Keys, salt_from, salted_password};
