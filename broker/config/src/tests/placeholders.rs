//! Values that something else was meant to fill in.

use super::*;

#[test]
fn an_unresolved_placeholder_stops_the_start() {
    for (line, shown) in [
        ("log.dirs=${DATA_DIR}/kafka", "'${DATA_DIR}'"),
        ("log.dirs=/data/${env:NAME}", "'${env:NAME}'"),
        ("log.dirs=/data/$(POD_NAME)", "'$(POD_NAME)'"),
        ("log.dirs=$HOME/data", "'$HOME'"),
        ("broker.rack={{ rack }}", "'{{ rack }}'"),
        ("node.id=${ID:-1}", "'${ID:-1}'"),
        ("super.users=User:${ADMIN}", "'${ADMIN}'"),
        ("num.io.threads=${THREADS}", "${…}"),
    ] {
        assert_refused(line, &[":1: ", "unresolved", shown]);
        let error = Config::load(None, [], &[line.to_owned()]).unwrap_err();
        assert_mentions(&error.to_string(), &["--override: ", shown]);
    }
}

#[test]
fn a_placeholder_is_never_taken_for_a_password_or_repeated() {
    let text = "listeners=SASL_PLAINTEXT://:9092\nsasl.enabled.mechanisms=PLAIN\n\
                sasl.jaas.config=PlainLoginModule required user_a=\"${hunter2}\";";
    let error = load_bytes(text.as_bytes()).unwrap_err().to_string();
    assert_mentions(&error, &[":3: sasl.jaas.config has an unresolved"]);
    assert!(!error.contains("hunter2"), "{error}");
    load(&text.replace("${hunter2}", "pa$SWORD{"));
}

#[test]
fn text_that_is_escaped_commented_or_replaced_is_no_placeholder() {
    assert_eq!(load("broker.rack=\\u0024{a}").rack.unwrap(), "${a}");
    assert_eq!(load("num.partitions=3 # or ${N}").num_partitions, 3);
    assert_eq!(load("node.id=${ID}\nnode.id=4").node_id, 4);
    let tls = "listeners=SSL://:9093\nssl.keystore.location=k\nssl.principal.mapping.rules=";
    load(&format!("{tls}RULE:CN=(?<user>.*)/${{user}}/"));
    assert_refused(&format!("{tls}${{RULES}}"), &["unresolved"]);
}
