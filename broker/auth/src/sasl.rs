//! A server's side of a SASL exchange.
//!
//! A user that doesn't exist goes through the same steps as one with a wrong password, with a salt
//! that is made up the same way every time, and gets the same answer.

use std::sync::Arc;

use penstock_metadata::{Access, Credential};
use penstock_protocol::sasl::{Challenge, Keys, Mechanism, read_plain, salt_from, salted_password};
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

use crate::listener::ListenerSecurity;
use crate::principal::{Principal, principal};

const ITERATIONS: u32 = 4096;
const WRONG: &str = "the user is unknown, or the password is wrong";

pub struct Exchange {
    pub mechanism: Mechanism,
    listener_security: Arc<ListenerSecurity>,
    /// `Some` between the two steps of a SCRAM exchange.
    challenge: Option<SentChallenge>,
}

/// A SCRAM challenge, and the salt and iterations that it gave the client.
struct SentChallenge {
    challenge: Challenge,
    salting: Salting,
}

struct Salting {
    salt: Vec<u8>,
    iterations: u32,
}

pub enum Step {
    More(Box<Exchange>),
    Done(Principal),
}

impl Exchange {
    /// `None` unless the listener accepts a mechanism of this name.
    pub fn begin(listener_security: &Arc<ListenerSecurity>, name: &str) -> Option<Box<Exchange>> {
        let mut accepted = listener_security
            .sasl
            .iter()
            .flat_map(|sasl| sasl.mechanisms.keys());
        Some(Box::new(Exchange {
            mechanism: *accepted.find(|mechanism| mechanism.name() == name)?,
            listener_security: listener_security.clone(),
            challenge: None,
        }))
    }

    /// Takes the client's token, and gives ours. The error is for the log, not for the client.
    pub fn step(
        mut self: Box<Self>,
        token: &[u8],
        access: &Access,
    ) -> Result<(Step, Vec<u8>), String> {
        if self.mechanism == Mechanism::Plain {
            let (user, password) = read_plain(token).map_err(|cause| cause.to_string())?;
            let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
            // An unknown user is compared with the empty password, which no token can hold.
            let expected = hash(self.fixed_password(user).unwrap_or_default());
            return match hash(password).as_ref().ct_eq(expected.as_ref()).into() {
                true => Ok((Step::Done(principal(user)), Vec::new())),
                false => Err(WRONG.into()),
            };
        }
        let Some(SentChallenge { challenge, salting }) = self.challenge.take() else {
            let challenge = Challenge::new(self.mechanism, token, |user| {
                let Salting { salt, iterations } = self.salting(user, access);
                (salt, iterations)
            });
            let challenge = challenge.map_err(|cause| cause.to_string())?;
            let token = challenge.token().to_vec();
            let salting = self.salting(challenge.user(), access);
            self.challenge = Some(SentChallenge { challenge, salting });
            return Ok((Step::More(self), token));
        };
        let who = principal(challenge.user());
        let keys = self.keys(challenge.user(), salting, access);
        let signature = challenge.verify(token, &keys).map_err(|_| WRONG)?;
        Ok((Step::Done(who), signature))
    }

    fn fixed_password(&self, user: &str) -> Option<&str> {
        let users = self
            .listener_security
            .sasl
            .as_ref()?
            .mechanisms
            .get(&self.mechanism)?;
        Some(&users.get(user)?.0)
    }

    fn stored<'a>(&self, user: &str, access: &'a Access) -> Option<&'a Credential> {
        let stored = access.users.get(user)?.get(&self.mechanism.scram_code()?);
        stored.filter(|_| self.fixed_password(user).is_none())
    }

    fn salting(&self, user: &str, access: &Access) -> Salting {
        let seed =
            (access.seed.as_ref()).map_or(self.listener_security.seed.as_bytes(), |seed| &seed.0);
        let about = format!("{} {user}", self.mechanism.name());
        let random = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed), about.as_bytes());
        let made_up = salt_from(random.as_ref().first_chunk().copied());
        match self.stored(user, access) {
            Some(stored) => Salting {
                salt: stored.salt.0.clone(),
                iterations: stored.iterations,
            },
            None => Salting {
                salt: made_up.into_bytes(),
                iterations: ITERATIONS,
            },
        }
    }

    fn keys(&self, user: &str, salting: Salting, access: &Access) -> Keys {
        if let Some(stored) = self.stored(user, access) {
            return Keys {
                stored: stored.stored_key.0.clone(),
                server: stored.server_key.0.clone(),
            };
        }
        let salted = match self.fixed_password(user) {
            Some(password) => {
                salted_password(self.mechanism, password, &salting.salt, salting.iterations)
            }
            // An unknown user gets random keys, which no proof matches.
            None => salt_from(None).into_bytes(),
        };
        Keys::of(self.mechanism, &salted)
    }
}
