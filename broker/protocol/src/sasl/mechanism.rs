//! The mechanisms that are supported, with their names and numbers in Kafka's protocol.

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Mechanism {
    /// The password is sent as it is (RFC 4616).
    Plain,
    /// SCRAM with SHA-256 (RFC 7677).
    ScramSha256,
    /// SCRAM with SHA-512.
    ScramSha512,
}

impl Mechanism {
    const ALL: [Mechanism; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// Its name, as settings and SaslHandshake spell it.
    pub fn name(self) -> &'static str {
        match self {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    /// The mechanism with this name, in either letter case.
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

    /// The mechanism with this number.
    pub fn of_scram_code(code: i8) -> Option<Mechanism> {
        (Self::ALL.into_iter()).find(|it| it.scram_code() == Some(code))
    }
}
