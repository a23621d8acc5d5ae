//! SASL: who gets in, and what a connection may do until then.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use penstock_protocol::sasl::Mechanism::{Plain, ScramSha256, ScramSha512};

use super::*;
use crate::batch::Batch;
use crate::broker::wait_until;
use crate::driver::{PRODUCE, Topic};
use crate::socket::{Socket, frame};

const UNSUPPORTED_MECHANISM: i16 = 33;
const ILLEGAL_STATE: i16 = 34;
const FAILED: i16 = 58;

fn handshake(socket: &mut Socket, version: i16, mechanism: &str) -> SaslHandshakeResponse {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    socket
        .send(&frame(version, &request))
        .receive::<SaslHandshakeRequest>(version)
}

fn token(socket: &mut Socket, token: &str) -> SaslAuthenticateResponse {
    let request = SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into());
    socket
        .send(&frame(2, &request))
        .receive::<SaslAuthenticateRequest>(2)
}

fn plain(socket: &mut Socket, user: &str) -> SaslAuthenticateResponse {
    assert_eq!(handshake(socket, 1, "PLAIN").error_code, 0);
    token(socket, &format!("\0{user}\0{user}-secret"))
}

fn is_served(socket: &mut Socket) -> bool {
    socket
        .send(&frame(1, &MetadataRequest::default()))
        .next_frame()
        .is_some()
}

#[test]
fn an_unknown_user_is_refused_just_as_a_wrong_password_is() {
    let broker = Broker::start(&SASL);
    for mechanism in [Plain, ScramSha256, ScramSha512] {
        let enter = |user, password| enter(&login(mechanism, user, password), &broker.address());
        enter("ann", "ann-secret").unwrap();
        let wrong = enter("ann", "root-secret").unwrap_err().to_string();
        assert!(wrong.ends_with("(error 58)"), "{wrong}");
        assert_eq!(
            enter("nobody", "ann-secret").unwrap_err().to_string(),
            wrong
        );
    }
    let salting = |user: &str| {
        let mut socket = Socket::connect(&broker.address());
        handshake(&mut socket, 1, "SCRAM-SHA-256");
        let challenge = token(&mut socket, &format!("n,,n={user},r=1")).auth_bytes;
        str::from_utf8(&challenge)
            .unwrap()
            .split_once(",s=")
            .unwrap()
            .1
            .to_owned()
    };
    assert_eq!(salting("nobody"), salting("nobody"));
    assert_ne!(salting("nobody"), salting("no one"));
    assert_eq!(salting("nobody").len(), salting("ann").len());

    let own = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![own.with_configuration_keys(None)]);
    let settings = format!(
        "{:?}",
        driver(&broker, "root").call(4, &request.with_include_synonyms(true))
    );
    assert!(
        settings.contains("sasl.jaas.config") && !(settings + &broker.log()).contains("-secret")
    );
}

#[test]
fn nothing_is_served_or_stored_before_a_login() {
    let broker = Broker::start(&SASL);
    let (mut root, connect) = (driver(&broker, "root"), || {
        Socket::connect(&broker.address())
    });
    let topic = root.create(1, &[]);
    let produce = frame(PRODUCE, &topic.produce(&[(0, Batch::of(&["v"]).encode())]));
    connect().send(&produce).assert_closed();
    broker.wait_for_log(&["Produce came before the login"]);
    let mut socket = connect();
    handshake(&mut socket, 1, "SCRAM-SHA-256");
    assert_eq!(token(&mut socket, "n,,n=root,r=1").error_code, 0);
    socket.send(&produce).assert_closed();

    type Attempt = fn(&mut Socket) -> i16;
    let attempts: [(Attempt, i16); 4] = [
        (
            |it| handshake(it, 1, "GSSAPI").error_code,
            UNSUPPORTED_MECHANISM,
        ),
        (
            |it| token(it, "\0root\0root-secret").error_code,
            ILLEGAL_STATE,
        ),
        (
            |it| handshake(it, 1, "PLAIN").error_code + handshake(it, 1, "PLAIN").error_code,
            ILLEGAL_STATE,
        ),
        (|it| plain(it, "nobody").error_code, FAILED),
    ];
    for (attempt, code) in attempts {
        let mut socket = connect();
        assert_eq!(attempt(&mut socket), code);
        socket.assert_closed();
    }
    connect().send(&40_000u32.to_be_bytes()).assert_closed();
    broker.wait_for_log(&["sasl.server.max.receive.size is 32768"]);
    assert_eq!(root.produce(&topic, 0, &Batch::sized(40_000)), Ok(0));
}

#[test]
fn a_connection_that_does_not_log_in_is_closed() {
    let broker = Broker::start(&[&SASL[..], &["connection.authentication.timeout.ms=50"]].concat());
    Socket::connect(&broker.address()).assert_closed();
    broker.wait_for_log(&["connection.authentication.timeout.ms"]);
}

#[test]
fn tokens_are_bare_frames_after_the_oldest_handshake() {
    let broker = Broker::start(&SASL);
    let mut socket = Socket::connect(&broker.address());
    assert_eq!(handshake(&mut socket, 0, "PLAIN").mechanisms.len(), 3);
    assert_eq!(
        socket
            .send(b"\0\0\0\x0f\0ann\0ann-secret")
            .next_frame()
            .unwrap(),
        ""
    );
    assert!(is_served(&mut socket));
}

#[test]
fn a_login_lapses_unless_the_same_user_renews_it() {
    let broker = Broker::start(&[&SASL[..], &["connections.max.reauth.ms=1500"]].concat());
    let mut renewing = driver(&broker, "ann");
    let [mut lapsing, mut changing] = [(); 2].map(|()| Socket::connect(&broker.address()));
    assert_eq!(plain(&mut lapsing, "ann").session_lifetime_ms, 1500);
    assert_eq!(plain(&mut changing, "ann").error_code, 0);
    assert_eq!(plain(&mut changing, "root").error_code, FAILED);
    changing.assert_closed();
    let mut greedy = Socket::connect(&broker.address());
    plain(&mut greedy, "ann");
    handshake(&mut greedy, 1, "PLAIN");
    assert_eq!(token(&mut greedy, &"x".repeat(40_000)).error_code, FAILED);
    broker.wait_for_log(&["a token is larger"]);

    wait_until("the login to lapse", || !is_served(&mut lapsing));
    broker.wait_for_log(&["before the login was renewed"]);
    renewing.describe(&Topic::unknown());
}

#[test]
fn a_listener_without_sasl_says_so_and_goes_on() {
    let broker = Broker::start(&[]);
    let mut socket = Socket::connect(&broker.address());
    assert_eq!(handshake(&mut socket, 1, "PLAIN").error_code, ILLEGAL_STATE);
    assert!(is_served(&mut socket));
    let request = CreateAclsRequest::default().with_creations(vec![acl("deny ann all topic *")]);
    let security_disabled = 54;
    assert_eq!(
        Driver::connect(&broker.address()).call(3, &request).results[0].error_code,
        security_disabled
    );
}

#[test]
fn connections_are_limited_by_address() {
    let limits = [
        "max.connections.per.ip=0",
        "max.connections.per.ip.overrides=127.0.0.1:1",
    ];
    let broker = Broker::start(&limits);
    let mut first = Socket::connect(&broker.address());
    assert!(is_served(&mut first));
    Socket::connect(&broker.address()).assert_closed();
    broker.wait_for_log(&["max.connections.per.ip is 1"]);
    drop(first);
    wait_until("room", || {
        is_served(&mut Socket::connect(&broker.address()))
    });
}
