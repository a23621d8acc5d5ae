//! Addresses and protocols.

use super::*;
use crate::listeners::resolve;

#[test]
fn a_wildcard_is_never_advertised() {
    for (given, bound, advertised) in [
        ("", "", "box"),
        ("0.0.0.0", "0.0.0.0", "box"),
        ("[::]", "::", "box"),
        ("[::1]", "::1", "::1"),
        ("localhost", "localhost", "localhost"),
    ] {
        let config = load(&format!("listeners=plaintext://{given}:0"));
        let listener = resolve(&config.values, "box").unwrap().clients.remove(0);
        assert_eq!(
            (&*listener.host, &*listener.advertised_host),
            (bound, advertised)
        );
        assert_eq!((listener.port, listener.advertised_port), (0, None));
    }
    assert_refused(
        "advertised.listeners=PLAINTEXT://0.0.0.0:9092",
        &["no client can reach"],
    );
}

#[test]
fn named_listeners_are_advertised_by_name() {
    let config = load(
        "listeners=IN://:1, \\\n OUT://:2 # two\nadvertised.listeners=out://edge.example:3\n\
         listener.security.protocol.map=IN:PLAINTEXT, out:plaintext\n\
         inter.broker.listener.name=in",
    );
    let listeners = resolve(&config.values, "box").unwrap().clients;
    assert_eq!(config.inter_broker_listener, "IN");
    let told: Vec<_> = listeners
        .iter()
        .map(|l| (&*l.advertised_host, l.advertised_port))
        .collect();
    assert_eq!(told, [("box", None), ("edge.example", Some(3))]);
}

#[test]
fn the_metrics_listener_is_a_host_and_a_port_or_nothing() {
    for (text, expected) in [
        ("", None),
        ("metrics.listener=", None),
        ("metrics.listener=:9404 # all", Some(":9404")),
        ("metrics.listener=[::1]:0", Some("[::1]:0")),
    ] {
        let found = load(text).metrics_listener.map(|it| it.to_string());
        assert_eq!(found.as_deref(), expected);
    }
    for value in ["9404", "localhost", "http://a:1", "a:65536", "a:1,b:2"] {
        let text = format!("metrics.listener={value}");
        assert_refused(&text, &[":1: ", "must be host:port", value]);
    }
}

#[test]
fn listeners_that_cannot_work_are_refused() {
    for (text, cause) in [
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://:65536", "NAME://host:port"),
        ("listeners=PLAINTEXT://:1,PLAINTEXT://:2", "PLAINTEXT twice"),
        ("listeners=OUT://:1", "add OUT:PLAINTEXT"),
        (
            "listeners=PLAINTEXT://:1,C://:1\ncontroller.listener.names=C",
            "port 1 to both",
        ),
        (
            "listeners=C://:1\ncontroller.listener.names=C",
            "only controller listeners",
        ),
        ("controller.listener.names=C", "not in listeners"),
        ("advertised.listeners=OUT://a:1", "not in listeners"),
        ("inter.broker.listener.name=OUT", "must be PLAINTEXT"),
        ("listener.security.protocol.map=A:TLS", "NAME:PROTOCOL"),
        ("listener.security.protocol.map=A:PLAINTEXT,a:SSL", "twice"),
    ] {
        assert_refused(text, &[":1: ", cause]);
    }
}
