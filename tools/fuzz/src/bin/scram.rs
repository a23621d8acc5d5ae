//! SCRAM on both sides, and PLAIN's token. The proofs here are computed from RFC 5802 alone.
//!
//! - The server accepts an answer only with this exchange's nonce and the password's own proof of
//!   this very transcript, and always accepts an honest one.
//! - The client accepts no server that lacks the credential.

#![no_main]

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use libfuzzer_sys::fuzz_target;
use penstock_fuzz::{fill_in, take};
use penstock_protocol::sasl::{Challenge, Keys, Login, Mechanism, read_plain};
use ring::{digest, hmac};

/// These stand in an input for what a fuzzer can't guess.
const NONCE: u8 = 1;
const RIGHT_PROOF: u8 = 2;
const WRONG_PROOF: u8 = 3;
/// The proof with a byte too many, and with one too few.
const LONG_PROOF: u8 = 4;
const SHORT_PROOF: u8 = 5;

/// Salted passwords.
const RIGHT: &[u8] = b"right";
const WRONG: &[u8] = b"wrong";

const MECHANISMS: [(Mechanism, &hmac::Algorithm); 2] = [
    (Mechanism::ScramSha256, &hmac::HMAC_SHA256),
    (Mechanism::ScramSha512, &hmac::HMAC_SHA512),
];

/// An input is a mechanism, and two tokens with a line break between them.
const SEEDS: [&[u8]; 9] = [
    b"\0n,,n=user,r=abc\nc=biws,r=\x01,p=\x02",
    b"\x01n,,n=a=2Cb=3D,r=abc,x=y\nc=biws,r=abc\x01,x=y,p=\x02",
    b"\0y,a=u,n=u,r=abc\nc=eSxhPXUs,r=\x01,p=\x02",
    b"\x01n,,n=user,r=abc\nc=biws,r=\x01,p=\x03",
    b"\0n,,n=user,r=abc\nc=biws,r=\x01,p=\x04",
    b"\0n,,n=user,r=abc\nc=biws,r=\x01,p=\x05",
    b"\0r=\x01more,s=c2FsdA==,i=4096\nv=AAAA",
    b"\x01r=\x01,s=c2FsdA==,i=1\ne=other-error",
    b"\0user\0user\0password\n",
];

fuzz_target!(init: penstock_fuzz::sow(SEEDS.map(Vec::from)), |input: &[u8]| check(input));

fn check(mut input: &[u8]) {
    let Some([choice]) = take(&mut input) else {
        return;
    };
    let (mechanism, mac) = MECHANISMS[usize::from(choice % 2)];
    let mut tokens = input.splitn(2, |byte| *byte == b'\n');
    let mut token = || tokens.next().unwrap_or_default();
    let (first, second) = (token(), token());
    check_server(mechanism, *mac, first, second);
    check_client(mechanism, first, second);
    if let Ok((user, password)) = read_plain(first) {
        let tail = format!("\0{user}\0{password}");
        assert!(first == tail.as_bytes() || first == format!("{user}{tail}").as_bytes());
        assert!(!user.is_empty() && !password.is_empty());
    }
}

fn sign(mac: hmac::Algorithm, key: &[u8], text: &[u8]) -> Vec<u8> {
    let tag = hmac::sign(&hmac::Key::new(mac, key), text);
    tag.as_ref().to_vec()
}

fn prove(mac: hmac::Algorithm, salted: &[u8], transcript: &[u8]) -> Vec<u8> {
    let key = sign(mac, salted, b"Client Key");
    let stored = digest::digest(mac.digest_algorithm(), &key);
    let mask = sign(mac, stored.as_ref(), transcript);
    key.iter().zip(mask).map(|(a, b)| a ^ b).collect()
}

fn check_server(mechanism: Mechanism, mac: hmac::Algorithm, first: &[u8], template: &[u8]) {
    let begin = || Challenge::new(mechanism, first, |_| (b"salt".to_vec(), 4096));
    let Ok(challenge) = begin() else {
        return;
    };
    let keys = Keys::of(mechanism, RIGHT);
    let bare = first.splitn(3, |it| *it == b',').nth(2).expect("a header");
    assert!(!challenge.user().is_empty() && bare.starts_with(b"n="));
    let transcript = |it: &Challenge, answer: &[u8]| [bare, it.token(), answer].join(&b',');
    let nonce = |it: &Challenge| {
        it.token()[2..]
            .split(|it| *it == b',')
            .next()
            .unwrap()
            .to_vec()
    };

    let ours = nonce(&challenge);
    let end = template.windows(3).rposition(|it| it == b",p=");
    let (answer, tail) = template.split_at(end.unwrap_or(template.len()));
    let answer = fill_in(answer, NONCE, &ours);
    let said = transcript(&challenge, &answer);
    let right = prove(mac, RIGHT, &said);
    let mut tail = tail.to_vec();
    for (mark, proof) in [
        (RIGHT_PROOF, &right[..]),
        (WRONG_PROOF, &prove(mac, WRONG, &said)),
        (LONG_PROOF, &[&right[..], &[0]].concat()),
        (SHORT_PROOF, &right[..right.len() - 1]),
    ] {
        tail = fill_in(&tail, mark, BASE64.encode(proof).as_bytes());
    }
    let header = BASE64.encode(&first[..first.len() - bare.len()]);
    if let Ok(last) = challenge.verify(&[&answer[..], &tail].concat(), &keys) {
        assert_eq!(tail, format!(",p={}", BASE64.encode(right)).as_bytes());
        assert!(answer.starts_with(format!("c={header},r=").as_bytes()));
        assert!(answer.windows(ours.len()).any(|it| it == ours));
        let signature = sign(mac, &sign(mac, RIGHT, b"Server Key"), &said);
        assert_eq!(last, format!("v={}", BASE64.encode(signature)).as_bytes());
    }

    let honest = begin().unwrap();
    assert_ne!(nonce(&honest), ours);
    let answer = [format!("c={header},r=").into_bytes(), nonce(&honest)].concat();
    let proof = BASE64.encode(prove(mac, RIGHT, &transcript(&honest, &answer)));
    let token = [&answer[..], b",p=", proof.as_bytes()].concat();
    honest.verify(&token, &keys).unwrap();
}

fn check_client(mechanism: Mechanism, template: &[u8], last: &[u8]) {
    let iterations = template.split(|it| *it == b',').nth(2).and_then(|it| {
        str::from_utf8(it.strip_prefix(b"i=")?)
            .ok()?
            .parse::<u32>()
            .ok()
    });
    // A good challenge takes as long as a thousand other inputs, so few get to be answered.
    let is_spared = iterations != Some(4096) || !crc32c::crc32c(template).is_multiple_of(64);
    if iterations.is_some_and(|it| (4096..=1 << 20).contains(&it)) && is_spared {
        return;
    }
    let (mut claim, opening) = Login::new(mechanism, "user", "password").begin();
    let nonce = opening.strip_prefix(b"n,,n=user,r=").unwrap();
    let challenge = fill_in(template, NONCE, nonce);
    if let Ok(answer) = claim.answer(&challenge) {
        assert!(answer.is_some() && challenge.starts_with(&[b"r=", nonce].concat()));
        assert_eq!(iterations, Some(4096));
        assert!(claim.answer(last).is_err());
    }
}
