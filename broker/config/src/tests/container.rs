//! Variables as compose files for Kafka's images hold them, and the defaults of Penstock's image.

use std::path::Path;

use penstock_protocol::sasl::Mechanism;

use super::*;

const DOCKERFILE: &str = include_str!("../../../../tools/packaging/Dockerfile");

/// Loads `NAME=value` lines as variables, under those of the image.
fn in_image(file: Option<&Path>, lines: &str) -> Result<Config, ConfigError> {
    let image = DOCKERFILE.lines().filter_map(|it| it.strip_prefix("ENV "));
    let all = image.chain(lines.lines().map(str::trim));
    let pairs = all.filter_map(|line| line.split_once('='));
    let variables = pairs.map(|(name, value)| (name.to_owned(), value.replace('¶', "\n")));
    Config::load(file, variables, &[])
}

#[track_caller]
fn started(lines: &str) -> Config {
    in_image(None, lines).unwrap()
}

#[track_caller]
fn assert_stopped(lines: &str, parts: &[&str]) {
    assert_mentions(&in_image(None, lines).unwrap_err().to_string(), parts);
}

fn file_of(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn addresses(config: &Config) -> Vec<String> {
    let listeners = config.listeners.iter();
    Vec::from_iter(listeners.map(|it| {
        let port = it.advertised_port.unwrap_or(it.port);
        format!("{}:{} as {}:{port}", it.host, it.port, it.advertised_host)
    }))
}

/// Each `user:password` that a listener accepts by PLAIN.
fn users(config: &Config, listener: &str) -> Vec<String> {
    let sasl = config.security.listeners[listener].1.as_ref().unwrap();
    let users = sasl.mechanisms[&Mechanism::Plain].iter();
    Vec::from_iter(users.map(|(name, password)| format!("{name}:{}", password.0)))
}

#[test]
fn each_images_variables_describe_a_cluster_with_acls() {
    let settings = "NODE_ID=2
        PROCESS_ROLES=broker,controller
        CONTROLLER_QUORUM_VOTERS=1@a:9093,2@b:9093,3@c:9093
        CONTROLLER_LISTENER_NAMES=CONTROLLER
        LISTENERS=PLAINTEXT://:19092,CONTROLLER://:9093,PLAINTEXT_HOST://:9092
        ADVERTISED_LISTENERS=PLAINTEXT://b:19092,PLAINTEXT_HOST://localhost:39092
        LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT
        AUTHORIZER_CLASS_NAME=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        SUPER_USERS=User:ANONYMOUS
        LOG_DIRS=/data";
    for (prefix, id) in [
        ("KAFKA_", "CLUSTER_ID"),
        ("KAFKA_CFG_", "KAFKA_KRAFT_CLUSTER_ID"),
    ] {
        let lines = settings
            .lines()
            .map(|it| format!("{prefix}{}\n", it.trim()));
        let config = started(&format!("{}{id}=abc-DEF_1", String::from_iter(lines)));
        assert_eq!((config.node_id, config.quorum.voters.len()), (2, 3));
        assert_eq!(config.quorum.cluster_id.as_deref(), Some("abc-DEF_1"));
        assert!(config.security.has_acls);
        assert_eq!(config.log_dirs, [Path::new("/data")]);
        let expected = [":19092 as b:19092", ":9092 as localhost:39092"];
        assert_eq!(addresses(&config), expected);
        assert_eq!(config.warnings(), [""; 0]);
    }
}

#[test]
fn the_image_comes_last_then_the_file_then_kafkas_variables_then_penstocks() {
    let bare = started("");
    assert_eq!(bare.log_dirs, [Path::new("/var/lib/penstock")]);
    assert_eq!(addresses(&bare), [":9092 as 127.0.0.1:9092"]);

    let file = file_of("log.dir=/mounted\nlisteners=PLAINTEXT://h:1\nnode.id=2\nnum.shards=2");
    let variables = "KAFKA_NODE_ID=3\nKAFKA_NUM_SHARDS=3\nPENSTOCK_NUM_SHARDS=4";
    let path = file.path().display();
    for config in [
        in_image(Some(file.path()), variables).unwrap(),
        started(&format!(
            "{variables}\nPENSTOCK_IMAGE_SETTINGS_FILES=/absent,{path}"
        )),
    ] {
        assert_eq!(config.log_dirs, [Path::new("/mounted")]);
        assert_eq!(addresses(&config), ["h:1 as h:1"]);
        assert_eq!((config.node_id, config.num_shards), (3, Some(4)));
        assert_eq!(config.warnings(), [""; 0]);
    }
}

#[test]
fn listeners_follow_the_advertised_ones_where_an_image_has_them_do_so() {
    let config = started(
        "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092,HOST://[::1]:9092
         KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=HOST:PLAINTEXT
         KAFKA_LISTENERS=",
    );
    let expected = ["0.0.0.0:29092 as kafka:29092", "0.0.0.0:9092 as ::1:9092"];
    assert_eq!(addresses(&config), expected);
    let config = started("KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://localhost:29092");
    assert_eq!(addresses(&config), [":9092 as localhost:29092"]);
}

#[test]
fn variables_for_java_and_of_services_are_passed_over() {
    let config = started(
        "KAFKA_HEAP_OPTS=-Xmx1G
         KAFKA_HOME=/opt/kafka
         KAFKA_OPTS=-Djava.security.auth.login.config=/absent
         KAFKA_LOG4J_LOGGERS=kafka=WARN
         KAFKA_PORT=tcp://127.0.0.1:9092
         KAFKA_PORT_9092_TCP=tcp://127.0.0.1:9092
         KAFKA_PORT_9092_TCP_PORT=9092
         KAFKA_SSL_SERVICE_HOST=127.0.0.1
         KAFKA_UI_SERVICE_PORT_HTTP=80
         CLUSTER_ID=some other cluster",
    );
    assert_eq!(config.warnings(), [""; 0]);
    assert_eq!(config.quorum.cluster_id, None);
}

#[test]
fn a_clients_or_vendors_variable_gets_a_warning() {
    for line in [
        "KAFKA_BOOTSTRAP_SERVERS=localhost:9092",
        "KAFKA_CFG_MAX_REQUEST_SIZE=5",
        "KAFKA_SECURITY_PROTOCOL=PLAINTEXT",
        "KAFKA_PORT=9092",
        "KAFKA_JMX_PORT=9101",
        "KAFKA_CONFLUENT_LICENSE_TOPIC_REPLICATION_FACTOR=1",
    ] {
        let config = started(line);
        let name = line.split('=').next().unwrap();
        assert!(
            matches!(config.warnings(), [it] if it.starts_with(name)),
            "{line}"
        );
    }
}

#[test]
fn what_would_start_another_cluster_than_was_meant_stops() {
    for (lines, cause) in [
        (
            "KAFKA_ZOOKEEPER_CONNECT=zk:2181",
            "controller.quorum.voters",
        ),
        ("KAFKA_NODE_ID=1\nKAFKA_CFG_NODE_ID=2", "another value"),
        ("KAFKA_NODE_ID_COMMAND=hostname", "set node.id itself"),
        ("KAFKA_SECURITY_PROTOCOL=SASL_SSL", "listeners=SASL_SSL"),
        ("KAFKA_CLIENT_PASSWORDS=x", "no listener is secured by SASL"),
        (
            "KAFKA_SSL_KEYSTORE_FILENAME=k",
            "no listener is secured by TLS",
        ),
        ("KAFKA_ADVERTISED_HOST_NAME=kafka", "advertised.listeners="),
        ("KAFKA_AUTHORISER_CLASS_NAME=x", "authorizer.class.name?"),
        ("KAFKA_LISTENERS=tcp://:9092", "protocol is unknown"),
        ("KAFKA_LOG_DIRS=${DATA}", "unresolved"),
        ("KAFKA_LOG_DIRS=\"/data\"", "quotes"),
        ("KAFKA_CLUSTER_ID=a/b", "letters"),
    ] {
        assert_stopped(lines, &[lines.split('=').next().unwrap(), cause]);
    }
}

#[test]
fn bitnamis_initial_controllers_are_the_voters() {
    let config = started(
        "KAFKA_CFG_LISTENERS=PLAINTEXT://:9092,CONTROLLER://:9093
         KAFKA_CFG_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=a:9093,b:9093,c:9093
         KAFKA_INITIAL_CONTROLLERS=0@a:9093:bcdefghijklmnopqrstuvw,1@b:9093:x,2@c:9093:y",
    );
    assert_eq!(config.quorum.voters[&2].to_string(), "c:9093");
}

#[test]
fn a_value_may_run_over_lines_and_a_name_hold_an_underscore() {
    let module = "PlainLoginModule required \\¶  user_a=\"1\" \\¶  user_b=\"2\";¶";
    for name in [
        "KAFKA_LISTENER_NAME_SASL__PLAINTEXT_PLAIN_SASL_JAAS_CONFIG",
        "KAFKA_CFG_LISTENER_NAME_SASL_PLAINTEXT_PLAIN_SASL_JAAS_CONFIG",
    ] {
        let config = started(&format!(
            "KAFKA_LISTENERS=SASL_PLAINTEXT://:9092\nKAFKA_SASL_ENABLED_MECHANISMS=PLAIN
             {name}={module}"
        ));
        assert_eq!(users(&config, "SASL_PLAINTEXT"), ["a:1", "b:2"]);
    }
}

#[test]
fn the_jaas_file_that_java_would_read_gives_the_users() {
    let file = file_of(
        "KafkaServer {\n a.PlainLoginModule required // all\n user_a=\"1\";\n a.ScramLoginModule required;\n};
         own.KafkaServer { a.PlainLoginModule required user_b=\"2\"; };
         Client { a.DigestLoginModule required password=\"${x}\"; };",
    );
    let lines = format!(
        "KAFKA_LISTENERS=SASL_PLAINTEXT://:9092,OWN://:9094
         KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=OWN:SASL_PLAINTEXT
         KAFKA_SASL_ENABLED_MECHANISMS=PLAIN
         KAFKA_OPTS=-Dx=y -Djava.security.auth.login.config={}",
        file.path().display()
    );
    let config = started(&lines);
    assert_eq!(users(&config, "SASL_PLAINTEXT"), ["a:1"]);
    assert_eq!(users(&config, "OWN"), ["b:2"]);
    drop(file);
    assert_stopped(&lines, &["KAFKA_OPTS: can't read"]);
}

#[test]
fn a_password_that_does_not_decode_is_refused_with_its_place() {
    let file = file_of("");
    let path = file.path().display();
    let listener = "KAFKA_LISTENERS=SASL_PLAINTEXT://:9092\nKAFKA_SASL_ENABLED_MECHANISMS=PLAIN";
    let jaas = format!("{listener}\nKAFKA_OPTS=-Djava.security.auth.login.config={path}");
    let save_jaas = |password: &[u8]| {
        let start = b"\r\n// caf\xe9\r\nKafkaServer { a.PlainLoginModule required user_a=\"";
        std::fs::write(&file, [start, password, b"\"; };"].concat()).unwrap();
    };
    save_jaas("é".as_bytes());
    assert_eq!(users(&started(&jaas), "SASL_PLAINTEXT"), ["a:é"]);
    save_jaas(b"\xe9");
    assert_stopped(&jaas, &["line 3: ", "UTF-8"]);

    let bitnami = "KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://:9092\nKAFKA_CLIENT_USERS=a";
    let in_file = format!("{bitnami}\nKAFKA_CLIENT_PASSWORDS_FILE={path}");
    for bytes in [&b"caf\xe9\n"[..], b"a\0b\0"] {
        std::fs::write(&file, bytes).unwrap();
        assert_stopped(&in_file, &[&format!("{path}:1: "), "UTF-8"]);
    }
    let in_variable = format!("{bitnami}\nKAFKA_CLIENT_PASSWORDS=caf\u{fffd}");
    assert_stopped(&in_variable, &["KAFKA_CLIENT_PASSWORDS has", "UTF-8"]);
}

#[test]
fn bitnamis_accounts_are_users_and_have_no_default_password() {
    let file = file_of("c\"1\n");
    let lines = format!(
        "KAFKA_CFG_LISTENERS=INTERNAL://:9092,CLIENT://:9094,CONTROLLER://:9093
         KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=INTERNAL:SASL_PLAINTEXT,CLIENT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
         KAFKA_CLIENT_USERS=a,b
         KAFKA_CLIENT_PASSWORDS=1,2
         KAFKA_CONTROLLER_PASSWORD_FILE={}
         KAFKA_INTER_BROKER_USER=broker\n",
        file.path().display()
    );
    assert_stopped(&lines, &["KAFKA_INTER_BROKER_PASSWORD is needed"]);
    let with = |password| format!("{lines}KAFKA_INTER_BROKER_PASSWORD={password}");
    assert_stopped(&with("${PASSWORD}"), &["unresolved"]);
    let config = started(&with("3"));
    assert_eq!(users(&config, "CLIENT"), ["a:1", "b:2"]);
    assert_eq!(users(&config, "INTERNAL"), ["a:1", "b:2", "broker:3"]);
    assert_eq!(users(&config, "CONTROLLER"), ["controller_user:c\"1"]);
}

#[test]
fn key_stores_and_client_certificates_are_as_each_image_has_them() {
    let tls = |lines: &str| started(lines).security.listeners["SSL"].0.clone().unwrap();
    let password = file_of("secret\n");
    let apache = tls(&format!(
        "KAFKA_ADVERTISED_LISTENERS=SSL://kafka:9093
         KAFKA_SECURITY_PROTOCOL=SSL
         KAFKA_SSL_KEYSTORE_FILENAME=kafka.p12
         KAFKA_SSL_KEYSTORE_CREDENTIALS={}",
        password.path().display()
    ));
    let store = apache.identity.unwrap();
    assert_eq!(store.name, "/etc/kafka/secrets/kafka.p12");
    assert_eq!(store.password.0, "secret");
    assert!(!apache.needs_certificate);

    let bitnami = "KAFKA_CFG_LISTENERS=SSL://:9093
                   KAFKA_CFG_SSL_KEYSTORE_LOCATION=k\nKAFKA_TLS_TRUSTSTORE_FILE=t";
    assert!(tls(bitnami).needs_certificate);
    assert!(!tls(&format!("{bitnami}\nKAFKA_TLS_CLIENT_AUTH=none")).needs_certificate);
}
