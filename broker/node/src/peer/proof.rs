//! How two brokers show each other that they know the cluster's secret, without sending it.
//!
//! ```text
//! caller    the hello, which has its versions and a nonce of its own
//! listener  its versions | a nonce | its proof
//! caller    its proof
//! ```
//!
//! A proof is the HMAC-SHA-256, under the secret, of its maker's side, the listener's versions and
//! nonce, and the hello's frame. So it is good for one connection, one pair of nodes and one
//! direction, and nobody between the two can lower their version.

use std::sync::Arc;

use penstock_metadata::Image;
use ring::hmac::{self, HMAC_SHA256, Key};

use super::protocol::{RANGE_BYTES, own_range};
use crate::connection::Closing;

pub(super) type Nonce = [u8; 32];

/// The listener's versions and nonce, which a challenge has before its proof.
const HEAD_BYTES: usize = RANGE_BYTES + size_of::<Nonce>();
const CALLER: &[u8] = b"penstock caller\0";
const LISTENER: &[u8] = b"penstock listener\0";

/// One side's view of the exchange that follows a hello.
pub struct Handshake {
    key: Key,
    /// The hello's frame, without its size.
    hello: Arc<[u8]>,
}

impl Handshake {
    pub fn new(image: &Image, hello: &[u8]) -> Handshake {
        let secret = image.access.peer_secret.as_ref();
        let secret = secret.expect("the quorum has a secret before any node joins it");
        Handshake {
            key: Key::new(HMAC_SHA256, &secret.0),
            hello: hello.into(),
        }
    }

    fn signed(&self, side: &[u8], head: &[u8]) -> Vec<u8> {
        [side, head, &self.hello].concat()
    }

    /// On the listener: a fresh challenge, which carries the listener's own proof.
    pub fn challenge(&self) -> Vec<u8> {
        let nonce: Nonce = rand::random();
        let head = [&own_range()[..], &nonce].concat();
        let proof = hmac::sign(&self.key, &self.signed(LISTENER, &head));
        [&head[..], proof.as_ref()].concat()
    }

    /// On the caller: checks the listener's proof, and gives the caller's.
    pub fn answer(&self, challenge: &[u8]) -> Result<Vec<u8>, Closing> {
        let parts = challenge.split_at_checked(HEAD_BYTES);
        let (head, proof) = parts.ok_or_else(unproven)?;
        hmac::verify(&self.key, &self.signed(LISTENER, head), proof).map_err(|_| unproven())?;
        let proof = hmac::sign(&self.key, &self.signed(CALLER, head));
        Ok(proof.as_ref().to_vec())
    }

    /// On the listener: checks the answer to its own `challenge`.
    pub fn verify(&self, challenge: &[u8], answer: &[u8]) -> Result<(), Closing> {
        let signed = self.signed(CALLER, &challenge[..HEAD_BYTES]);
        hmac::verify(&self.key, &signed, answer).map_err(|_| unproven())
    }
}

fn unproven() -> Closing {
    Closing::Authentication("it didn't prove that it knows the cluster's secret".to_owned())
}

#[cfg(test)]
mod tests {
    use penstock_metadata::{AccessChange, Command, SecretBytes};

    use super::*;

    fn handshake(secret: u8, hello: &[u8]) -> Handshake {
        let change = AccessChange::PeerSecret(SecretBytes(vec![secret; 32]));
        let mut image = Image::default();
        image.apply(1, &Command::ChangeAccess(vec![change]));
        Handshake::new(&image, hello)
    }

    #[test]
    fn a_proof_is_good_only_for_its_secret_hello_challenge_and_side() {
        let ours = handshake(1, b"hello");
        let challenge = ours.challenge();
        let answer = ours.answer(&challenge).unwrap();
        ours.verify(&challenge, &answer).unwrap();

        for other in [handshake(2, b"hello"), handshake(1, b"hullo")] {
            other.answer(&challenge).unwrap_err();
            other.verify(&challenge, &answer).unwrap_err();
        }
        ours.verify(&ours.challenge(), &answer).unwrap_err();
        let listeners_own = &challenge[HEAD_BYTES..];
        ours.verify(&challenge, listeners_own).unwrap_err();
    }

    #[test]
    fn a_changed_or_shortened_message_is_refused() {
        let ours = handshake(1, b"hello");
        let challenge = ours.challenge();
        let answer = ours.answer(&challenge).unwrap();
        let corrupted = |bytes: &[u8], at: usize| {
            let mut flipped = bytes.to_vec();
            flipped[at] ^= 1;
            [flipped, bytes[..at].to_vec()]
        };
        for bad in (0..challenge.len()).flat_map(|at| corrupted(&challenge, at)) {
            ours.answer(&bad).unwrap_err();
        }
        for bad in (0..answer.len()).flat_map(|at| corrupted(&answer, at)) {
            ours.verify(&challenge, &bad).unwrap_err();
        }
    }
}
