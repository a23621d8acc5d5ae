//! The framing functions, and the client against a scripted broker.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, FetchRequest, MetadataRequest, MetadataResponse,
};
use penstock_client::{Client, ClientError};
use penstock_protocol::{
    FrameError, Head, decode_response, encode_request, encode_response, guard, split_frame,
};

/// Connects to a broker that hangs up after `requests` requests, having answered by `script`.
fn scripted(requests: usize, script: fn(Head, &mut BytesMut)) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::connect(&listener.local_addr().unwrap().to_string()).unwrap();
    let (mut stream, _) = listener.accept().unwrap();
    thread::spawn(move || {
        for _ in 0..requests {
            let mut size = [0; 4];
            stream.read_exact(&mut size).unwrap();
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            stream.read_exact(&mut frame).unwrap();
            let mut out = BytesMut::new();
            script(guard(&frame, 100).unwrap(), &mut out);
            stream.write_all(&out).unwrap();
        }
    });
    client
}

/// Answers Metadata with the request's version for a controller id.
fn echo_version(head: Head, out: &mut BytesMut) {
    let response = MetadataResponse::default().with_controller_id(i32::from(head.version).into());
    encode_response(out, &head, &response).unwrap();
}

#[test]
fn pipelined_responses_reach_their_requests_until_the_broker_hangs_up() {
    let mut client = scripted(3, echo_version);
    let pending =
        [1, 9, 12].map(|version| client.send(version, &MetadataRequest::default()).unwrap());
    assert_eq!(
        pending.map(|pending| client.receive(pending).unwrap().controller_id.0),
        [1, 9, 12]
    );
    assert!(matches!(
        client.call(1, &MetadataRequest::default()),
        Err(ClientError::Closed)
    ));
}

#[test]
fn a_response_to_another_request_is_an_error() {
    let mut client = scripted(2, echo_version);
    client.send(1, &MetadataRequest::default()).unwrap();
    let error = client.call(12, &MetadataRequest::default()).unwrap_err();
    assert!(
        matches!(
            error,
            ClientError::OutOfOrder {
                expected: 2,
                got: 1
            }
        ),
        "{error}"
    );
}

#[test]
fn negotiation_asks_once_and_picks_the_highest_common_version() {
    let mut client = scripted(1, |head, out| {
        let metadata = ApiVersion::default()
            .with_api_key(ApiKey::Metadata as i16)
            .with_min_version(4)
            .with_max_version(9);
        encode_response(
            out,
            &head,
            &ApiVersionsResponse::default().with_api_keys(vec![metadata]),
        )
        .unwrap();
    });
    let picked = [0..=12, 0..=6, 0..=3, 10..=12]
        .map(|wanted| client.negotiate::<MetadataRequest>(wanted).ok());
    assert_eq!(picked, [Some(9), Some(6), None, None]);
    assert!(matches!(
        client.negotiate::<FetchRequest>(4..=13),
        Err(ClientError::NoCommonVersion { api_key: 1, .. })
    ));
}

#[test]
fn a_failure_to_connect_names_the_address() {
    let error = Client::connect("lacks-a-port").unwrap_err().to_string();
    assert!(
        error.starts_with("cannot connect to lacks-a-port: "),
        "{error}"
    );
}

#[test]
fn a_frame_is_split_off_only_when_whole() {
    let mut buf = BytesMut::new();
    let mut frames = Vec::new();
    for (position, byte) in [0, 0, 0, 2, 7, 8, 0, 0, 0, 0].into_iter().enumerate() {
        buf.extend([byte]);
        frames.extend(
            split_frame(&mut buf)
                .unwrap()
                .map(|frame| (position, frame.to_vec())),
        );
    }
    assert_eq!(frames, [(5, vec![7, 8]), (9, vec![])]);
    buf.extend([0xff; 4]);
    assert!(matches!(split_frame(&mut buf), Err(FrameError::Size(-1))));
}

#[test]
fn a_failed_encoding_leaves_the_buffer_as_it_was() {
    let mut out = BytesMut::from("earlier");
    let too_new = MetadataRequest::default().with_allow_auto_topic_creation(false);
    assert!(matches!(
        encode_request(&mut out, 1, 1, "test", &too_new),
        Err(FrameError::Encode(_))
    ));
    assert_eq!(out, "earlier");
}

#[test]
fn a_response_must_fill_its_frame() {
    let decode =
        |frame| decode_response::<MetadataRequest>(Bytes::from_static(frame), 0).map(|(id, _)| id);
    assert_eq!(decode(&[0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0]).unwrap(), 7);
    assert!(decode(&[0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0]).is_err());
    assert!(decode(&[0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0]).is_err());
}
