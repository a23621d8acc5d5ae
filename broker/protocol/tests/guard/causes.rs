//! Each way to fail the guard, and the words that it gets.

use kafka_protocol::messages::ApiKey;
use penstock_protocol::{GuardError, guard, served};

/// A header with correlation id 7 and a null client id, before any bytes.
fn frame(key: i16, version: i16, rest: &[u8]) -> Vec<u8> {
    [
        &key.to_be_bytes()[..],
        &version.to_be_bytes(),
        &[0, 0, 0, 7, 0xff, 0xff],
        rest,
    ]
    .concat()
}

fn cause(api: ApiKey, version: i16, rest: &[u8]) -> String {
    guard(&frame(api as i16, version, rest), 100)
        .unwrap_err()
        .to_string()
}

/// What follows the client id in a Fetch 12 of no topics that ends in one tagged field.
fn fetch_with_tag(tag_size_and_content: &[u8]) -> Vec<u8> {
    [&[0; 26][..], &[1, 1, 1, 1], tag_size_and_content].concat()
}

#[test]
fn versions_beside_each_range_are_unsupported_whatever_follows() {
    for (api, versions) in served() {
        for version in [versions.start() - 1, versions.end() + 1] {
            let expected = GuardError::UnsupportedVersion {
                api,
                version,
                correlation_id: 7,
            };
            assert_eq!(
                guard(&frame(api as i16, version, &[])[..8], 100),
                Err(expected)
            );
        }
    }
}

#[test]
fn other_keys_are_unsupported() {
    for key in [-1, ApiKey::Vote as i16, 9999] {
        assert_eq!(
            guard(&frame(key, 0, &[]), 100),
            Err(GuardError::UnsupportedApi { key })
        );
    }
}

#[test]
fn a_refusal_names_the_field_and_the_rule() {
    let long_name = [&[0, 2, 0x81, 0x80, 0x02][..], &[b'n'; 32768]].concat();
    let cases: [(i16, &[u8], &str); 8] = [
        (
            1,
            &[0x7f, 0xff, 0xff, 0xff, 0],
            "`topics` claims 2147483647 elements with 1 bytes left",
        ),
        (
            9,
            &[100],
            "`tagged fields` claims 100 elements with 0 bytes left",
        ),
        (
            1,
            &[0xff, 0xff, 0xff, 0xfe],
            "`topics` has a negative length",
        ),
        (0, &[0xff; 4], "`topics` must not be null"),
        (
            1,
            &[0, 0, 0, 1, 0, 5, b'a'],
            "the request ends inside `name`",
        ),
        (1, &[0, 0, 0, 1, 0, 1, 0xff], "`name` is not UTF-8"),
        (9, &long_name, "`name` is longer than 32767 bytes"),
        (
            9,
            &[0, 0x81, 0x80, 0x80, 0x80, 0x10],
            "`topics` has a varint of more than 32 bits",
        ),
    ];
    for (version, rest, expected) in cases {
        assert_eq!(cause(ApiKey::Metadata, version, rest), expected);
    }
}

#[test]
fn a_known_tag_must_fill_its_size_and_belong_to_the_version() {
    assert!(
        guard(
            &frame(ApiKey::Fetch as i16, 12, &fetch_with_tag(&[0, 2, 2, b'c'])),
            100
        )
        .is_ok()
    );
    let cases: [(&[u8], &str); 3] = [
        (
            &[0, 3, 2, b'c', 0],
            "`cluster_id` is shorter than its tag says",
        ),
        (&[0, 1, 2, b'c'], "the request ends inside `cluster_id`"),
        (&[1, 0], "`replica_state` does not exist in this version"),
    ];
    for (tagged, expected) in cases {
        assert_eq!(cause(ApiKey::Fetch, 12, &fetch_with_tag(tagged)), expected);
    }
}

#[test]
fn the_client_id_may_be_any_bytes() {
    let request = [0, 18, 0, 0, 0, 0, 0, 7, 0, 2, 0xff, 0xfe];
    assert_eq!(
        guard(&request, 0).map(|head| head.body_start),
        Ok(request.len())
    );
}

#[test]
fn the_client_id_is_read_as_text_whatever_was_sent() {
    let cases: [(&[u8], &str); 4] = [
        (&[0xff, 0xff], ""),
        (&[0, 0], ""),
        (&[0, 2, b'i', b'd'], "id"),
        (&[0, 2, b'i', 0xff], "i\u{fffd}"),
    ];
    for (sent, expected) in cases {
        // ApiVersions 3, whose header ends in tagged fields.
        let request = [&[0, 18, 0, 3, 0, 0, 0, 7], sent, &[0, 1, 1, 0]].concat();
        assert_eq!(guard(&request, 0).unwrap().client_id(&request), expected);
    }
}

#[test]
fn member_metadata_must_not_be_null() {
    // A group, a timeout, a member and a type, then one nameless protocol.
    let body = [&[0; 10][..], &[0, 0, 0, 1, 0, 0], &[0xff; 4]].concat();
    assert_eq!(
        cause(ApiKey::JoinGroup, 0, &body),
        "`metadata` must not be null"
    );
}
