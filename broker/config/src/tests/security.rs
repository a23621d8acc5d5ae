//! TLS, SASL and ACL settings.

use penstock_protocol::sasl::Mechanism;

use super::*;

const TLS: &str = "listeners=SSL://:1\nssl.keystore.location=k\n";
const SASL: &str = "listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=SCRAM-SHA-256\n";
const BOTH: &str = "listeners=SASL_SSL://:1\nssl.keystore.location=k\n\
                    ssl.truststore.location=t\nsasl.enabled.mechanisms=SCRAM-SHA-256\n";

#[test]
fn settings_that_would_secure_less_than_they_say_are_refused() {
    for (base, line, reason) in [
        ("", "listeners=SSL://:1", "ssl.keystore.location is needed"),
        (
            "",
            "listeners=SASL_PLAINTEXT://:1",
            "sasl.enabled.mechanisms is needed",
        ),
        (
            TLS,
            "sasl.enabled.mechanisms=PLAIN",
            "no listener is secured by SASL",
        ),
        (
            SASL,
            "ssl.keystore.location=k",
            "no listener is secured by TLS",
        ),
        (
            TLS,
            "ssl.client.auth=required",
            "needs ssl.truststore.location",
        ),
        (
            TLS,
            "ssl.client.auht=required",
            "did you mean ssl.client.auth?",
        ),
        (
            TLS,
            "listener.name.sll.ssl.client.auth=required",
            "no listener SLL",
        ),
        (TLS, "ssl.engine.factory.class=X", "plug-ins"),
        (TLS, "ssl.keystore.key=x", "both set"),
        (
            TLS,
            "ssl.principal.mapping.rules=DEFAULT,RULE:(/x/",
            "item 2",
        ),
        (
            TLS,
            "listeners=SSL://:1,CONTROLLER://:2",
            "CONTROLLER, whose protocol is unknown",
        ),
        (
            BOTH,
            "ssl.client.auth=required",
            "listener.name.sasl_ssl.ssl.client.auth",
        ),
        (
            SASL,
            "sasl.enabled.mechanisms=GSSAPI",
            "a list of SCRAM-SHA-512",
        ),
        (SASL, "sasl.enabled.mechanisms=PLAIN", "needs users"),
        (
            SASL,
            "sasl.mechanism.inter.broker.protocol=PLAIN",
            "doesn't accept",
        ),
        (
            SASL,
            "sasl.jaas.config=LdapLoginModule required;",
            "must name",
        ),
        (
            SASL,
            "sasl.jaas.config=ScramLoginModule required",
            "of the form",
        ),
        (
            SASL,
            "sasl.jaas.config=ScramLoginModule required username=a;",
            "both",
        ),
        (
            SASL,
            "sasl.jaas.config=ScramLoginModule required user_a=\"\";",
            "empty",
        ),
        ("", "super.users=User:a,User:b", "between semicolons"),
        (
            "",
            "max.connections.per.ip.overrides=host:3",
            "no host names",
        ),
    ] {
        assert_refused(&format!("{base}{line}"), &[reason]);
    }
}

#[test]
fn a_nodes_own_login_is_a_user_only_where_nodes_log_in() {
    let config = load(
        "listeners=IN://:1,OUT://:2\ninter.broker.listener.name=IN\n\
         listener.security.protocol.map=IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT\n\
         sasl.enabled.mechanisms=SCRAM-SHA-256\n\
         listener.name.out.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256\n\
         sasl.jaas.config=ScramLoginModule required username=node password='hunter2';\n\
         listener.name.out.plain.sasl.jaas.config=PlainLoginModule required \\\n\
         user_ann = \"hunter2 #;='\";",
    );
    let users = |listener: &str, mechanism| {
        let sasl = config.security.listeners[listener].1.as_ref().unwrap();
        let users = sasl.mechanisms[&mechanism].iter();
        Vec::from_iter(users.map(|(name, password)| format!("{name}:{}", password.0)))
    };
    assert_eq!(users("IN", Mechanism::ScramSha256), ["node:hunter2"]);
    assert_eq!(users("OUT", Mechanism::ScramSha256), [""; 0]);
    assert_eq!(users("OUT", Mechanism::Plain), ["ann:hunter2 #;='"]);

    let rows = config.describe_broker();
    assert!(!format!("{config:?} {rows:?}").contains("hunter2"));
    let row = rows.iter().find(|row| row.name == "sasl.jaas.config");
    assert!(row.unwrap().sensitive);
}

#[test]
fn the_first_mapping_rule_that_matches_a_whole_subject_counts() {
    let rules = r"RULE:^CN=(.*?),OU=Services.*$/$1/L, RULE:CN=(.*),O=(a|b,c)/$1x\\/$2/U";
    let config = load(&format!("{TLS}ssl.principal.mapping.rules={rules}"));
    let user = |subject| config.security.listeners["SSL"].0.as_ref()?.user(subject);
    assert_eq!(user("CN=Billing,OU=Services,O=a").unwrap(), "billing");
    assert_eq!(user("CN=ann,O=b,c").unwrap(), "ANNX/B,C");
    assert_eq!(user("CN=ann,O=a,C=x"), None);
}
