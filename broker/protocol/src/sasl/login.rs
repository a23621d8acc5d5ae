//! A client's credentials.

use std::fmt;

use super::mechanism::Mechanism;

/// The credentials with which a client logs in.
#[derive(Clone)]
pub struct Login {
    pub(super) mechanism: Mechanism,
    pub(super) user: String,
    pub(super) password: String,
}

impl Login {
    /// The password is taken as UTF-8 and not normalised, as Kafka takes it.
    pub fn new(mechanism: Mechanism, user: &str, password: &str) -> Login {
        Login {
            mechanism,
            user: user.to_owned(),
            password: password.to_owned(),
        }
    }

    /// The mechanism that it uses.
    pub fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// The user's name.
    pub fn user(&self) -> &str {
        &self.user
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.user, self.mechanism.name())
    }
}
