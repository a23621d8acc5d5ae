//! SCRAM (RFC 5802), without channel binding.
//!
//! ```text
//! client  n,,n=<user>,r=<nonce>
//! server  r=<nonce, extended>,s=<salt>,i=<iterations>
//! client  c=biws,r=<extended nonce>,p=<proof>
//! server  v=<signature>
//! ```

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use super::error::{IMPERSONATION, SaslError};
use super::login::Login;
use super::mechanism::Mechanism;

const MALFORMED: SaslError = SaslError("a SCRAM message is malformed");
/// The iteration counts that a client accepts. Fewer would help a false server guess the password.
const ITERATIONS: RangeInclusive<u32> = 4096..=1 << 20;
/// The GS2 header, which asks for no channel binding, and for no other identity.
const HEADER: &str = "n,,";

fn algorithms(mechanism: Mechanism) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        Mechanism::ScramSha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        _ => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
    }
}

fn sign(mechanism: Mechanism, key: &[u8], text: &str) -> Vec<u8> {
    let key = hmac::Key::new(algorithms(mechanism).0, key);
    hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
}

fn hash(mechanism: Mechanism, bytes: &[u8]) -> Vec<u8> {
    let algorithm = algorithms(mechanism).0.digest_algorithm();
    digest::digest(algorithm, bytes).as_ref().to_vec()
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

/// A password as AlterUserScramCredentials carries it. This takes milliseconds.
pub fn salted_password(
    mechanism: Mechanism,
    password: &str,
    salt: &[u8],
    iterations: u32,
) -> Vec<u8> {
    let (mac, algorithm) = algorithms(mechanism);
    let mut salted = vec![0; mac.digest_algorithm().output_len()];
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(
        algorithm,
        iterations,
        salt,
        password.as_bytes(),
        &mut salted,
    );
    salted
}

/// Writes secret random bytes, or new ones, in base 36, which is how Kafka's tools make a salt.
pub fn salt_from(random: Option<[u8; 16]>) -> String {
    let fresh = || ring::rand::generate(&SystemRandom::new()).expect("the kernel has randomness");
    let mut number = u128::from_le_bytes(random.unwrap_or_else(|| fresh().expose()));
    let digit = |_| {
        let digit = char::from_digit((number % 36) as u32, 36);
        number /= 36;
        digit
    };
    (0..25).filter_map(digit).collect()
}

pub(super) fn nonce() -> String {
    salt_from(None)
}

/// What a server keeps of a password. It isn't enough to log in with.
#[derive(Clone, PartialEq, Eq)]
pub struct Keys {
    /// Checks a client's proof.
    pub stored: Vec<u8>,
    /// Signs the server's answer.
    pub server: Vec<u8>,
}

impl Keys {
    /// The keys of a [`salted_password`].
    pub fn of(mechanism: Mechanism, salted: &[u8]) -> Keys {
        Keys {
            stored: hash(mechanism, &sign(mechanism, salted, "Client Key")),
            server: sign(mechanism, salted, "Server Key"),
        }
    }

    fn signature(&self, mechanism: Mechanism, transcript: &str) -> String {
        format!(
            "v={}",
            BASE64.encode(sign(mechanism, &self.server, transcript))
        )
    }
}

/// The values of a message's first attributes, which must have these names.
fn attributes<'a, const N: usize>(
    text: &'a str,
    names: [&str; N],
) -> Result<[&'a str; N], SaslError> {
    let mut parts = text.split(',');
    let mut values = [""; N];
    for (value, name) in values.iter_mut().zip(names) {
        let found = parts.next().and_then(|part| part.strip_prefix(name));
        *value = found.filter(|it| !it.is_empty()).ok_or(MALFORMED)?;
    }
    Ok(values)
}

fn text(token: &[u8]) -> Result<&str, SaslError> {
    str::from_utf8(token).map_err(|_| MALFORMED)
}

/// A client's side, until it has the server's challenge.
pub(super) struct ClientFirst {
    login: Login,
    nonce: String,
}

impl ClientFirst {
    pub fn new(login: Login, nonce: String) -> ClientFirst {
        ClientFirst { login, nonce }
    }

    pub fn token(&self) -> String {
        let user = self.login.user.replace('=', "=3D").replace(',', "=2C");
        format!("{HEADER}n={user},r={}", self.nonce)
    }

    /// The answer to a challenge, and the signature that must come back.
    pub fn prove(&self, challenge: &[u8]) -> Result<(String, String), SaslError> {
        let mechanism = self.login.mechanism;
        let challenge = text(challenge)?;
        let [nonce, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        let salt = BASE64.decode(salt).map_err(|_| MALFORMED)?;
        let iterations = iterations.parse().map_err(|_| MALFORMED)?;
        if !nonce.starts_with(&self.nonce) {
            return Err(SaslError("the server's nonce is from another exchange"));
        } else if !ITERATIONS.contains(&iterations) {
            return Err(SaslError(
                "the server asks for too few iterations, or too many",
            ));
        }
        let salted = salted_password(mechanism, &self.login.password, &salt, iterations);
        let keys = Keys::of(mechanism, &salted);
        let answer = format!("c={},r={nonce}", BASE64.encode(HEADER));
        let transcript = format!("{},{challenge},{answer}", &self.token()[HEADER.len()..]);
        let proof = xor(
            &sign(mechanism, &salted, "Client Key"),
            &sign(mechanism, &keys.stored, &transcript),
        );
        let answer = format!("{answer},p={}", BASE64.encode(proof));
        Ok((answer, keys.signature(mechanism, &transcript)))
    }
}

/// A server's side of one exchange.
pub struct Challenge {
    mechanism: Mechanism,
    user: String,
    header: String,
    client_first: String,
    nonce: String,
    token: String,
}

impl Challenge {
    /// Reads a client's first token. `salting` gives a user's salt and iterations.
    pub fn new(
        mechanism: Mechanism,
        token: &[u8],
        salting: impl FnOnce(&str) -> (Vec<u8>, u32),
    ) -> Result<Challenge, SaslError> {
        let token = text(token)?;
        let ["n" | "y", acts_as, client_first] = token.splitn(3, ',').collect::<Vec<_>>()[..]
        else {
            return Err(MALFORMED);
        };
        let [user, theirs] = attributes(client_first, ["n=", "r="])?;
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(user) {
            return Err(IMPERSONATION);
        }
        let user = user.replace("=2C", ",").replace("=3D", "=");
        let (salt, iterations) = salting(&user);
        let nonce = format!("{theirs}{}", nonce());
        Ok(Challenge {
            mechanism,
            user,
            header: token[..token.len() - client_first.len()].to_owned(),
            client_first: client_first.to_owned(),
            token: format!("r={nonce},s={},i={iterations}", BASE64.encode(salt)),
            nonce,
        })
    }

    /// Who the client says it is.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// What to send to the client.
    pub fn token(&self) -> &[u8] {
        self.token.as_bytes()
    }

    /// Checks the client's second token in constant time, and gives the server's last.
    pub fn verify(self, token: &[u8], keys: &Keys) -> Result<Vec<u8>, SaslError> {
        let (answer, proof) = text(token)?.rsplit_once(",p=").ok_or(MALFORMED)?;
        let proof = BASE64.decode(proof).map_err(|_| MALFORMED)?;
        let [binding, nonce] = attributes(answer, ["c=", "r="])?;
        // librdkafka before 2.6.1 puts its own nonce before the whole one.
        if binding != BASE64.encode(&self.header) || !nonce.ends_with(&self.nonce) {
            return Err(SaslError("the answer is from another exchange"));
        }
        let transcript = format!("{},{},{answer}", self.client_first, self.token);
        let mask = sign(self.mechanism, &keys.stored, &transcript);
        let found = hash(self.mechanism, &xor(&proof, &mask));
        if proof.len() == mask.len() && found.ct_eq(&keys.stored).into() {
            Ok(keys.signature(self.mechanism, &transcript).into_bytes())
        } else {
            Err(SaslError("the password is wrong"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sasl::read_plain;

    const SHA_512: Mechanism = Mechanism::ScramSha512;

    fn challenge(token: &[u8]) -> Result<Challenge, SaslError> {
        Challenge::new(SHA_512, token, |_| (b"salt".to_vec(), 4096))
    }

    fn keys(password: &str) -> Keys {
        Keys::of(SHA_512, &salted_password(SHA_512, password, b"salt", 4096))
    }

    #[test]
    fn the_client_matches_the_example_of_rfc_7677() {
        let login = Login::new(Mechanism::ScramSha256, "user", "pencil");
        let client_first = ClientFirst::new(login, "rOprNGfwEbeRWgbNEkqO".into());
        let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let (answer, signature) = client_first.prove(challenge.as_bytes()).unwrap();
        let proof = "p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        assert_eq!(answer, format!("c=biws,{nonce},{proof}"));
        assert_eq!(signature, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        let weak = challenge.replace("4096", "1");
        assert!(client_first.prove(weak.as_bytes()).is_err());
    }

    #[test]
    fn a_proof_holds_only_for_its_password_and_its_exchange() {
        let (mut exchange, first) = Login::new(SHA_512, "a=2C,b", "right").begin();
        let ours = challenge(&first).unwrap();
        let replayed = challenge(&first).unwrap();
        assert_eq!(ours.user(), "a=2C,b");
        let proof = exchange.answer(ours.token()).unwrap().unwrap();
        assert!(replayed.verify(&proof, &keys("right")).is_err());
        let last = ours.verify(&proof, &keys("right")).unwrap();
        assert!(exchange.answer(b"v=AAAA").is_err());
        assert_eq!(exchange.answer(&last), Ok(None));

        let (mut exchange, first) = Login::new(SHA_512, "a", "wrong").begin();
        let ours = challenge(&first).unwrap();
        let proof = exchange.answer(ours.token()).unwrap().unwrap();
        assert!(ours.verify(&proof, &keys("right")).is_err());
    }

    #[test]
    fn malformed_tokens_and_other_identities_are_refused() {
        assert!(challenge(b"n,a=u,n=u,r=1,x=y").is_ok());
        for token in [
            "",
            "n,,",
            "n,,n=,r=1",
            "n,,n=u",
            "p=x,,n=u,r=1",
            "n,a=root,n=u,r=1",
        ] {
            assert!(challenge(token.as_bytes()).is_err(), "{token}");
        }
        assert_eq!(read_plain(b"u\0u\0p"), Ok(("u", "p")));
        for token in ["", "\0u", "\0u\0", "\0\0p", "\0u\0p\0", "root\0u\0p"] {
            assert!(read_plain(token.as_bytes()).is_err(), "{token:?}");
        }
    }
}
