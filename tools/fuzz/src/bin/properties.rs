//! The settings file, from its bytes to a checked configuration.
//!
//! - What is read, once written out again in any of the encodings, reads the same.
//! - No error or warning repeats a password, whatever stands around its line, or when the
//!   bytes are read as a JAAS file.

#![no_main]

#[path = "../../../../broker/config/src/properties.rs"]
mod properties;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use penstock_config::Config;
use penstock_fuzz::fill_in;
use rustix::fs::{MemfdFlags, memfd_create};

const SECRET: &str = "hunter~two";
/// These bytes stand in an input for lines that hold the secret, which is at the `*`.
const SECRET_LINES: [(u8, &str); 4] = [
    (1, "\nssl.key.password=*\n"),
    (2, "\nlistener.name.in.ssl.keystore.password=*\n"),
    (
        3,
        "\nsasl.jaas.config=ScramLoginModule required username=\"u\" password=\"*\";\n",
    ),
    (
        4,
        "\nsasl.jaas.config=PlainLoginModule required \\\n  user_a=\"*\" \\\n  user_b=\"*\";\n",
    ),
];

const KRAFT: &str = include_str!("../../../../broker/config/src/fixtures/kraft.properties");
const MANUAL: &str = include_str!("../../../../docs/configuration.md");

static FILE: LazyLock<File> = LazyLock::new(|| {
    memfd_create("settings", MemfdFlags::CLOEXEC)
        .unwrap()
        .into()
});

fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        KRAFT,
        "listeners=IN://:1\nlistener.security.protocol.map=IN:SSL\ninter.broker.listener.name=IN\n\
         ssl.keystore.location=k\x01\x02ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/L,DEFAULT",
        "listeners=SASL_PLAINTEXT://[::1]:1\nsasl.enabled.mechanisms=SCRAM-SHA-256\x03",
        "listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=PLAIN\x04",
        "listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=PLAIN\n\
         sasl.jaas.config=PlainLoginModule required user_a='b\\\\'c' debug=true;",
        "controller.quorum.voters=1@a:1,2@b:2\nlisteners=PLAINTEXT://:2,CONTROLLER://:1\n\
         controller.listener.names=CONTROLLER",
        "\u{feff}; a\r\n// b\r! c\nbroker\\.rack : \\u00e9\\t\\ud83d\\ude00\\ \n  d",
    ];
    let mut seeds = texts.map(Vec::from).to_vec();
    seeds.iter_mut().for_each(|it| it.extend(b"\n\x01"));
    seeds.extend(texts.map(Vec::from));
    seeds.extend(encodings("node.id=2\n"));
    // Each key that the manual names, once with a value and once running on into a secret.
    let keys = MANUAL.split('`').skip(1).step_by(2);
    for key in keys.filter(|it| it.contains('.') && !it.contains([' ', '=', '\n'])) {
        seeds.extend([
            format!("{key}=2\x01").into(),
            format!("{key}=a\\\x01").into(),
        ]);
    }
    seeds
}

fuzz_target!(init: penstock_fuzz::sow(seeds()), |input: &[u8]| {
    check_round_trip(input);
    // This takes a hundred times as long, and has nothing to find without a secret.
    if SECRET_LINES.iter().any(|(mark, _)| input.contains(mark)) {
        check_messages(input);
    }
});

fn encodings(text: &str) -> [Vec<u8>; 3] {
    let marked = format!("\u{feff}{text}");
    [
        text.into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter.is_alphanumeric() || letter == '.' {
            escaped.push(letter);
        } else {
            for unit in letter.encode_utf16(&mut [0; 2]) {
                escaped += &format!("\\u{unit:04x}");
            }
        }
    }
    escaped
}

fn check_round_trip(input: &[u8]) {
    let lines = 1..=1 + input.iter().filter(|it| b"\r\n".contains(it)).count();
    let read = match properties::parse(input) {
        Ok(read) => read,
        Err(bad) => return assert!(lines.contains(&bad.line), "{}", bad.cause),
    };
    assert!(read.iter().all(|it| lines.contains(&it.line)));
    assert!(read.is_sorted_by(|a, b| a.line < b.line));
    let line = |it: &properties::Property| format!("{}={}\n", escaped(&it.key), escaped(&it.value));
    let text: String = read.iter().map(line).collect();
    let again = properties::parse(&encodings(&text)[input.len() % 3]).unwrap();
    for property in &again {
        assert_eq!(
            properties::value(&property.written),
            Ok(property.value.clone())
        );
    }
    let pair = |it: properties::Property| (it.key, it.value);
    assert!(read.into_iter().map(pair).eq(again.into_iter().map(pair)));
}

fn check_messages(input: &[u8]) {
    // libFuzzer learns the secret from comparisons, and would write it where it is none.
    let mut bytes = fill_in(input, b'~', b"_");
    for (mark, line) in SECRET_LINES {
        bytes = fill_in(&bytes, mark, line.replace('*', SECRET).as_bytes());
    }
    FILE.write_all_at(&bytes, 0).unwrap();
    FILE.set_len(bytes.len() as u64).unwrap();
    let path = format!("/proc/self/fd/{}", FILE.as_raw_fd());
    let said = match Config::load(Some(path.as_ref()), [], &[]) {
        Ok(config) => config.warnings().join("\n"),
        Err(error) => error.to_string(),
    };
    assert!(!said.to_ascii_lowercase().contains(SECRET), "{said}");
    check_as_jaas_file(&path);
}

fn check_as_jaas_file(path: &str) {
    let options = format!("-Djava.security.auth.login.config={path}");
    let variables = [
        ("KAFKA_LISTENERS", "SASL_PLAINTEXT://:9092"),
        ("KAFKA_SASL_ENABLED_MECHANISMS", "PLAIN"),
        ("KAFKA_OPTS", &options),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    if let Err(error) = Config::load(None, variables, &[]) {
        assert!(!error.to_string().contains(SECRET), "{error}");
    }
}
