//! Certificates, stores, and records under TLS.

use std::fs;

use kafka_protocol::messages::ApiVersionsRequest;
use rcgen::date_time_ymd;

use super::keys::{Authority, subject};
use super::*;
use crate::batch::Batch;
use crate::broker::{Process, wait_until};
use crate::socket::{Socket, frame};

const TLS: &str = "listener.security.protocol.map=PLAINTEXT:SSL";

#[test]
fn records_of_every_size_pass_under_either_version_and_store() {
    let authority = Authority::new();
    let identity = authority.sign(subject("broker"));
    let inline = |key: &str, pem: String| format!("{key}={}", pem.replace('\n', " "));
    let pkcs12 = [
        authority.keystore(identity.pkcs12("pass")),
        "ssl.keystore.password=pass".into(),
    ];
    let text = [
        inline("ssl.keystore.key", identity.key.serialize_pem()),
        inline("ssl.keystore.certificate.chain", identity.certificate.pem()),
    ];
    for (store, version, backend) in [(pkcs12, "TLSv1.3", "io_uring"), (text, "TLSv1.2", "epoll")] {
        let (version, backend) = (
            format!("ssl.enabled.protocols={version}"),
            format!("io.backend={backend}"),
        );
        let broker = Broker::start(&[TLS, &store[0], &store[1], &version, &backend]);
        let mut driver = Driver::through(&authority.connector(&[]), &broker.address());
        let topic = driver.create(1, &[("max.message.bytes", "10000000")]);
        let sizes = [1, 16_300, 40_000, 3, 6_000_000, 200_000, 5];
        let batches =
            sizes.map(|size| Batch::of(&[Vec::from_iter((0..size).map(|it| (it % 251) as u8))]));
        let sent = batches.each_ref().map(|batch| {
            let request = topic.produce(&[(0, batch.encode())]);
            driver.client.send(11, &request).unwrap()
        });
        sent.into_iter()
            .for_each(|pending| drop(driver.client.receive(pending).unwrap()));
        let stored = (0..)
            .zip(batches)
            .map(|(offset, batch)| batch.stored_at(offset));
        assert!(driver.read_all(&topic, 0).into_iter().eq(stored));

        let older = authority.connector(&["ssl.enabled.protocols=TLSv1.2"]);
        assert_eq!(
            enter(&older, &broker.address()).is_ok(),
            version.ends_with('2')
        );
    }
}

#[test]
fn only_a_valid_certificate_of_a_trusted_authority_gets_in_under_its_mapped_name() {
    let (ours, foreign) = (Authority::new(), Authority::new());
    let rules = r"ssl.principal.mapping.rules=RULE:CN=(\w+),O=Test/$1/L";
    let own = [
        TLS,
        &ours.issue("broker"),
        &ours.trust(),
        "ssl.client.auth=required",
        rules,
    ];
    let broker = Broker::start(&[&own[..], &[AUTHORIZER, "super.users=User:root"]].concat());
    let mut expired = subject("Root");
    expired.not_after = date_time_ymd(2001, 1, 1);
    for (keystore, cause) in [
        (String::new(), "no certificates"),
        (foreign.issue("Root"), "invalid peer certificate"),
        (ours.keystore(ours.sign(expired).pem()), "expired"),
        (ours.issue("Root,O=Test"), r"CN=Root\\,O\\=Test,O=Test"),
    ] {
        assert!(enter(&ours.connector(&[&keystore]), &broker.address()).is_err());
        broker.wait_for_log(&["closing connection", cause]);
    }
    let mut plaintext = Socket::connect(&broker.address());
    plaintext.send(&frame(0, &ApiVersionsRequest::default()));
    broker.wait_for_log(&["TLS failed", "InvalidContentType"]);

    let named = |name| Driver::through(&ours.connector(&[&ours.issue(name)]), &broker.address());
    let topic = named("Root").create(1, &[]);
    assert_eq!(named("Ann").describe(&topic).error_code, TOPIC_DENIED);
}

#[test]
fn a_client_checks_the_brokers_authority_always_and_its_name_unless_told_not_to() {
    let (ours, foreign) = (Authority::new(), Authority::new());
    let mut elsewhere = subject("broker");
    elsewhere.subject_alt_names.clear();
    let broker = Broker::start(&[TLS, &ours.keystore(ours.sign(elsewhere).pem())]);
    let any_name = ["ssl.endpoint.identification.algorithm="];
    assert!(enter(&ours.connector(&any_name), &broker.address()).is_ok());
    for connector in [ours.connector(&[]), foreign.connector(&any_name)] {
        let refusal = enter(&connector, &broker.address());
        assert!(matches!(refusal, Err(ClientError::Tls(_))), "{refusal:?}");
    }
}

#[test]
fn a_replaced_certificate_is_used_without_a_restart_unless_it_is_unusable() {
    let (old, new) = (Authority::new(), Authority::new());
    let path = old.file(old.sign(subject("broker")).pem());
    let broker = Broker::start(&[TLS, &format!("ssl.keystore.location={}", path.display())]);
    let (before, after, address) = (old.connector(&[]), new.connector(&[]), broker.address());
    let mut lasting = Driver::through(&before, &address);

    fs::write(&path, "half written").unwrap();
    wait_until("the file to be tried", || {
        enter(&before, &address).unwrap();
        broker.count_in_log(&["keeping the earlier", path.to_str().unwrap()]) > 0
    });
    fs::write(&path, new.sign(subject("broker")).pem()).unwrap();
    wait_until("the new certificate", || enter(&after, &address).is_ok());
    assert!(enter(&before, &address).is_err());
    lasting.create(1, &[]);
}

#[test]
fn an_unusable_key_stops_the_start_and_names_the_file() {
    let authority = Authority::new();
    let [one, other] = ["one", "other"].map(|name| authority.sign(subject(name)));
    let mismatched = one.key.serialize_pem() + &other.certificate.pem();
    for (path, cause) in [
        (authority.folder.path().join("absent"), "No such file"),
        (authority.file(mismatched), "doesn't match"),
        (authority.file(one.certificate.pem()), "no private key"),
        (authority.file(one.pkcs12("another")), "password"),
        (
            authority.file([0xfe, 0xed, 0xfe, 0xed, 0]),
            "keytool -importkeystore",
        ),
    ] {
        let (data, path) = (authority.folder.path().join("data"), path.to_str().unwrap());
        let keystore = format!("ssl.keystore.location={path}");
        let mut process = Process::spawn(&data, &[TLS, &keystore, "ssl.keystore.password=hunter2"]);
        assert_eq!(process.wait().code(), Some(1));
        let log = process.log();
        assert!(log.contains(path) && log.contains(cause), "{log}");
        assert!(!log.contains("hunter2") && !data.exists());
    }
}
