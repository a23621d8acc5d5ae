//! Files as people save them, and the order of the three sources.

use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::{IoBackend, catalog, properties};

#[test]
fn with_nothing_given_it_serves_loopback_and_warns_of_nothing() {
    let config = Config::load(None, [], &[]).unwrap();
    let [listener] = &config.listeners[..] else {
        panic!("{:?}", config.listeners)
    };
    assert_eq!((&*listener.host, listener.port), ("127.0.0.1", 9092));
    assert_eq!(listener.advertised_host, "127.0.0.1");
    assert_eq!(
        (config.node_id, &*config.log_dirs[0]),
        (1, Path::new("./penstock-data"))
    );
    assert_eq!(
        (config.num_shards, config.io_backend),
        (None, IoBackend::Auto)
    );
    assert_eq!(
        (
            config.default_replication_factor,
            config.socket_send_buffer_bytes
        ),
        (None, None)
    );
    assert_eq!(config.warnings(), [""; 0]);
}

#[test]
fn kafkas_stock_file_starts_with_one_warning_per_idle_key() {
    let config = load(include_str!("../fixtures/kraft.properties"));
    let [listener] = &config.listeners[..] else {
        panic!("{:?}", config.listeners)
    };
    assert_eq!(
        (&*listener.name, &*listener.host, listener.port),
        ("PLAINTEXT", "", 9092)
    );
    assert_eq!(
        (&*listener.advertised_host, listener.advertised_port),
        ("localhost", Some(9092))
    );
    assert_eq!(config.socket_receive_buffer_bytes, Some(102_400));
    assert_eq!(config.warnings().len(), 5, "{:?}", config.warnings());
    assert_mentions(
        &config.warnings()[1],
        &["server.properties:12: num.io.threads has no effect"],
    );
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let plain = "node.id=7\nbroker.rack=Zürich#2\nio.backend=epoll\ndelete.topic.enable=false\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{plain}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let texts = [
        plain.to_owned(),
        plain.trim_end().to_owned(),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace('\n', " \t\n\n  "),
        format!("\u{feff}{plain}"),
        format!("# a \\\n! b\n; node.id=8\n// node.id=9\n{plain}"),
        plain.replace('=', ": "),
        plain.replace('=', " "),
        plain.replace('=', "\u{a0}=\t"),
        plain.replace("epoll", "ep\\\r\n    oll"),
        plain.replace('=', "=\\  \n  "),
        plain.replace('ü', "\\u00fc"),
        plain.replace("epoll", "EPOLL").replace("false", "False"),
        plain
            .replace('7', "7 # id")
            .replace("epoll", "epoll#x")
            .replace("false", "false\t# no"),
    ];
    let latin1_comment = [b"# Z\xfcrich, caf\xe9\n", plain.as_bytes()].concat();
    let encoded = [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        latin1_comment,
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let c = load_bytes(&bytes).unwrap();
        assert_eq!(
            (
                c.node_id,
                c.rack.as_deref(),
                c.io_backend,
                c.delete_topic_enable,
                c.warnings()
            ),
            (7, Some("Zürich#2"), IoBackend::Epoll, false, &[][..]),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn a_key_or_value_that_does_not_decode_is_refused_with_its_line() {
    for (bytes, cause) in [
        (
            &b"# \xe9\r\nbroker.rack=Z\xfcrich"[..],
            "save the file as UTF-8",
        ),
        (b"\nbroker.r\xe4ck=rich", "save the file as UTF-8"),
        (
            b"\nssl.key.password=rich\\\n  \xa3",
            "save the file as UTF-8",
        ),
        (b"\xff\xfe\n\0a\0=\0\0\xd8", "save the file as UTF-8"),
        (b"\nbroker.rack=rich\\ud83d", "half of a surrogate pair"),
    ] {
        let error = load_bytes(bytes).unwrap_err().to_string();
        assert_mentions(&error, &["server.properties:2: ", cause]);
        assert!(!error.contains("rich"), "{error}");
    }
}

#[test]
fn free_text_is_never_cut_but_a_likely_slip_is_pointed_out() {
    assert_eq!(
        load("log.dirs=/data # fast").log_dirs[0],
        Path::new("/data # fast")
    );
    assert_one_warning("log.dirs=/data # fast", &["the # in log.dirs"]);
    assert_one_warning("log.dirs=\"/data\"", &["quotes"]);
    assert_eq!(load("broker.rack=a\\\\\nnode.id=2").rack.unwrap(), "a\\");
}

#[test]
fn a_bad_value_names_its_file_line_key_and_what_is_allowed() {
    let parts = [
        "server.properties:4: num.partitions",
        "from 1 to 2147483647",
        "'0'",
    ];
    assert_refused("# c\r\nbroker.rack=a\\\r\n b\r\nnum.partitions=0", &parts);
    assert_refused("num.partitions=2147483648", &["from 1 to 2147483647"]);
    assert_refused("log.flush.interval.ms=", &["a whole number from 0"]);
    assert_refused("log.dirs= ,", &["log.dirs", "not empty"]);
    assert_refused(
        "io.backend=aio\ndelete.topic.enable=1",
        &["io_uring or epoll", "true or false"],
    );
    assert_refused("\nlog.dirs=C:\\users", &[":2: \\u needs four hex digits"]);
    assert_refused("n\0o\0d\0e\0", &["not a text file"]);
}

#[test]
fn a_file_that_is_missing_or_huge_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let error = Config::load(Some(&folder.path().join("absent")), [], &[]).unwrap_err();
    assert_mentions(&error.to_string(), &["absent", "No such file"]);
    assert_refused(&"#".repeat((1 << 20) + 1), &["larger than 1 MiB"]);
}

#[test]
fn overrides_beat_variables_which_beat_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "node.id=2\nnum.partitions=2\nnum.shards=bad").unwrap();
    let env = [
        ("PENSTOCK_NUM_PARTITIONS", "3"),
        ("PENSTOCK_NUM_SHARDS", "3"),
        ("PENSTOCK_TEST_SEED", "1"),
        ("PENSTOCK_PORT", "tcp://127.0.0.1:9092"),
        ("PENSTOCK_SERVICE_HOST", "127.0.0.1"),
        ("NODE_ID", "9"),
    ];
    let env = env.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let config = Config::load(Some(file.path()), env, &["num.shards = 4".to_owned()]).unwrap();
    assert_eq!(
        (config.node_id, config.num_partitions, config.num_shards),
        (2, 3, Some(4))
    );
    assert_eq!(config.warnings(), [""; 0]);
}

#[test]
fn a_bad_variable_or_override_is_named() {
    let env = [("PENSTOCK_NODE_ID".to_owned(), "x".to_owned())];
    let error = Config::load(None, env, &[]).unwrap_err().to_string();
    assert_mentions(&error, &["PENSTOCK_NODE_ID: node.id must be"]);
    let error = Config::load(None, [], &["node.id".to_owned()])
        .unwrap_err()
        .to_string();
    assert_mentions(&error, &["--override number 1", "key=value"]);
}

#[test]
fn a_value_that_loses_to_another_is_pointed_out() {
    assert_eq!(load("node.id=2\nnode.id=3").node_id, 3);
    assert_one_warning(
        "node.id=2\nnode.id=3",
        &[":2: node.id replaces the value on line 1"],
    );
    assert_eq!(load("log.dirs=a\nlog.dir=b").log_dirs[0], Path::new("a"));
    assert_one_warning(
        "log.dirs=a\nlog.dir=b",
        &["log.dirs is used instead of log.dir"],
    );
    assert_eq!(load("log.dirs=a, b").log_dirs, ["a", "b"].map(Path::new));
}

#[test]
fn kafkas_sentinels_keep_their_meaning() {
    assert_eq!(load("broker.id=4").node_id, 4);
    assert_eq!(load("broker.id=-1\nnode.id=5").node_id, 5);
    assert_refused(
        "broker.id=4\nnode.id=5",
        &["node.id is 5 but broker.id is 4"],
    );
    assert_eq!(
        load("queued.max.request.bytes=-1").queued_max_request_bytes,
        256 << 20
    );
    assert!(load("connections.max.idle.ms=-1").connections_max_idle > Duration::from_secs(1 << 40));
    assert_eq!(load("broker.rack=").rack, None);
}

proptest! {
    #[test]
    fn no_bytes_yield_a_line_that_the_file_lacks(bytes: Vec<u8>) {
        for property in properties::parse(&bytes).unwrap_or_default() {
            prop_assert!((1..=bytes.len()).contains(&property.line));
        }
    }

    #[test]
    fn any_value_is_refused_with_its_place_or_can_be_described(
        setting in prop::sample::select(catalog::ALL),
        value in "-?[0-9]{0,19}|[a-c0-9:/,@#\\[\\] é]{0,12}",
    ) {
        for name in setting.names() {
            match Config::load(None, [], &[format!("{}={value}", name.key)]) {
                Ok(config) => {
                    prop_assert!(config.describe_broker().iter().any(|row| row.name == name.key));
                }
                Err(error) => prop_assert!(error.to_string().starts_with("--override: ")),
            }
        }
    }
}
