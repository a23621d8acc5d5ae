//! The SASL mechanisms PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512, as tokens without any transport.

mod scram;

use std::fmt;

pub use self::scram::{Challenge, Keys, salt_from, salted_password};

/// A way to prove who one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Mechanism {
    /// The password is sent as it is (RFC 4616).
    Plain,
    /// RFC 7677.
    ScramSha256,
    /// The same with SHA-512.
    ScramSha512,
}

impl Mechanism {
    const ALL: [Mechanism; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// As settings and SaslHandshake spell it.
    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    /// The one with this name, in either letter case.
    pub fn named(name: &str) -> Option<Mechanism> {
        (Self::ALL.into_iter()).find(|it| it.name().eq_ignore_ascii_case(name))
    }

    /// Its number in the requests about SCRAM credentials.
    pub fn scram_code(self) -> Option<i8> {
        match self {
            Mechanism::Plain => None,
            Mechanism::ScramSha256 => Some(1),
            Mechanism::ScramSha512 => Some(2),
        }
    }

    /// The one with this number.
    pub fn of_scram_code(code: i8) -> Option<Mechanism> {
        (Self::ALL.into_iter()).find(|it| it.scram_code() == Some(code))
    }
}

/// Why an exchange failed. It never repeats a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SaslError(&'static str);

/// Who a client says it is.
#[derive(Clone)]
pub struct Login {
    mechanism: Mechanism,
    user: String,
    password: String,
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

    /// Begins an exchange, and gives its first token.
    pub fn begin(&self) -> (Claim, Vec<u8>) {
        let (stage, token) = match self.mechanism {
            Mechanism::Plain => (
                Stage::Ends(None),
                format!("\0{}\0{}", self.user, self.password),
            ),
            _ => {
                let opening = scram::Opening::new(self.clone(), scram::nonce());
                let token = opening.token();
                (Stage::Opened(opening), token)
            }
        };
        (Claim(stage), token.into_bytes())
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.user, self.mechanism.name())
    }
}

/// A client's side of one exchange.
pub struct Claim(Stage);

enum Stage {
    Opened(scram::Opening),
    /// With the token by which a SCRAM server proves that it knows the credential.
    Ends(Option<String>),
}

impl Claim {
    /// Takes the server's token. Gives the next to send, or none if the exchange has succeeded.
    pub fn answer(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, SaslError> {
        match &self.0 {
            Stage::Opened(opening) => {
                let (proof, expected) = opening.prove(token)?;
                self.0 = Stage::Ends(Some(expected));
                Ok(Some(proof.into_bytes()))
            }
            Stage::Ends(Some(expected)) if expected.as_bytes() != token => {
                Err(SaslError("the server doesn't know the user's credential"))
            }
            Stage::Ends(_) => Ok(None),
        }
    }
}

/// The user and the password in a PLAIN token.
pub fn read_plain(token: &[u8]) -> Result<(&str, &str), SaslError> {
    let malformed = SaslError("the PLAIN token is malformed");
    let text = str::from_utf8(token).map_err(|_| malformed)?;
    match text.splitn(4, '\0').collect::<Vec<_>>()[..] {
        [acts_as, user, _] if !acts_as.is_empty() && acts_as != user => Err(AS_ANOTHER),
        [_, user, password] if !user.is_empty() && !password.is_empty() => Ok((user, password)),
        _ => Err(malformed),
    }
}

const AS_ANOTHER: SaslError = SaslError("a user can't act as another");
