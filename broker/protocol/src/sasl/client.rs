//! A client's side of an exchange, for any mechanism.

use super::error::SaslError;
use super::login::Login;
use super::mechanism::Mechanism;
use super::scram;

impl Login {
    /// Begins an exchange, and gives its first token.
    pub fn begin(&self) -> (ClientExchange, Vec<u8>) {
        let (stage, token) = match self.mechanism {
            Mechanism::Plain => (
                Stage::AwaitsOutcome(None),
                format!("\0{}\0{}", self.user, self.password),
            ),
            _ => {
                let client_first = scram::ClientFirst::new(self.clone(), scram::nonce());
                let token = client_first.token();
                (Stage::AwaitsChallenge(client_first), token)
            }
        };
        (ClientExchange(stage), token.into_bytes())
    }
}

/// A client's side of one exchange.
pub struct ClientExchange(Stage);

enum Stage {
    AwaitsChallenge(scram::ClientFirst),
    /// For SCRAM, this has the token by which the server must prove that it knows the credential.
    AwaitsOutcome(Option<String>),
}

impl ClientExchange {
    /// Takes the server's token. Gives the next to send, or none if the exchange has succeeded.
    pub fn answer(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, SaslError> {
        match &self.0 {
            Stage::AwaitsChallenge(client_first) => {
                let (proof, expected) = client_first.prove(token)?;
                self.0 = Stage::AwaitsOutcome(Some(expected));
                Ok(Some(proof.into_bytes()))
            }
            Stage::AwaitsOutcome(Some(expected)) if expected.as_bytes() != token => {
                Err(SaslError("the server doesn't know the user's credential"))
            }
            Stage::AwaitsOutcome(_) => Ok(None),
        }
    }
}
