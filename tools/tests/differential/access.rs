//! ACLs, users and quotas. Each names something of this sequence, so none touches another's.

use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::alter_client_quotas_request::*;
use kafka_protocol::messages::alter_user_scram_credentials_request::*;
use kafka_protocol::messages::create_acls_request::*;
use kafka_protocol::messages::delete_acls_request::*;
use kafka_protocol::messages::describe_client_quotas_request::*;
use kafka_protocol::messages::describe_user_scram_credentials_request::*;
use kafka_protocol::protocol::StrBytes;

use crate::draw::Draw;
use crate::driver::text;
use crate::pair::Pair;

pub fn run(pair: &mut Pair<'_>) {
    pair.steps(70, |_| (), step);
}

fn step(pair: &mut Pair<'_>, (): &mut ()) {
    match pair.below(12) {
        0..2 => _ = pair.ask(|d| CreateAclsRequest::default().with_creations(d.some(|| acl(d)))),
        2..4 => _ = pair.ask(describe_acls),
        4 => _ = pair.ask(|d| DeleteAclsRequest::default().with_filters(d.some(|| filter(d)))),
        5..7 => _ = pair.ask(alter_users),
        7 => _ = pair.ask(describe_users),
        8..10 => _ = pair.ask(alter_quotas),
        _ => _ = pair.ask(describe_quotas),
    }
}

fn principal(d: &Draw<'_>) -> StrBytes {
    text(&format!("User:{}", d.name(d.pick(&["ann", "ann", "bob"]))))
}

fn acl(d: &Draw<'_>) -> AclCreation {
    let mut acl = new!(AclCreation {
        resource_type: d.mostly(2, &[3, 5, 6, 7]),
        resource_name: d.name(d.pick(&["x", "xy"])),
        resource_pattern_type: d.pick(&[3, 4]),
        principal: principal(d),
        host: d.word(&["*", "127.0.0.1"]),
        operation: d.mostly(d.pick(&[3, 4]), &[2, 8, 12, 13, 14, 15]),
        permission_type: d.pick(&[2, 3]),
    });
    let flaw = d.below(30);
    match flaw {
        0 | 2 | 5 | 6 => d.note("vague"),
        3 | 4 => d.note("never applies"),
        _ => {}
    }
    match flaw {
        0 => acl.resource_type = d.pick(&[0, 1, 4, 99]),
        1 => acl.resource_name = text(""),
        2 => acl.resource_pattern_type = d.pick(&[0, 1, 2, 99]),
        3 => acl.principal = d.word(&["", "nobody", "Group:staff"]),
        4 => acl.host = d.word(&["", "example.invalid"]),
        5 => acl.operation = d.pick(&[0, 1, 99]),
        6 => acl.permission_type = d.pick(&[0, 1, 99]),
        _ => {}
    }
    acl
}

fn filter(d: &Draw<'_>) -> DeleteAclsFilter {
    let code = |usual: &[i8]| match d.below(80) {
        0 => {
            d.note("vague");
            0
        }
        1 => 99,
        _ => d.pick(usual),
    };
    new!(DeleteAclsFilter {
        resource_type_filter: code(&[1, 1, 2, 3]),
        resource_name_filter: d.maybe(d.name(d.pick(&["x", "xy", "xyz"]))),
        pattern_type_filter: code(&[1, 2, 2, 3, 4]),
        principal_filter: Some(principal(d)),
        host_filter: d.mostly(None, &[Some(text("*")), Some(text(""))]),
        operation: code(&[1, 1, 1, 2, 3]),
        permission_type: code(&[1, 1, 2, 3]),
    })
}

fn describe_acls(d: &Draw<'_>) -> DescribeAclsRequest {
    let filter = filter(d);
    new!(DescribeAclsRequest {
        resource_type_filter: filter.resource_type_filter,
        resource_name_filter: filter.resource_name_filter,
        pattern_type_filter: filter.pattern_type_filter,
        principal_filter: filter.principal_filter.filter(|_| d.flip()),
        host_filter: filter.host_filter,
        operation: filter.operation,
        permission_type: filter.permission_type,
    })
}

fn user(d: &Draw<'_>) -> StrBytes {
    d.mostly(
        d.name(d.pick(&["ann", "bob", "cy"])),
        &[d.name("dee"), text("")],
    )
}

fn alter_users(d: &Draw<'_>) -> AlterUserScramCredentialsRequest {
    let mechanism = || d.mostly(d.pick(&[1, 2]), &[0, 9]);
    let deletion = || {
        ScramCredentialDeletion::default()
            .with_name(user(d))
            .with_mechanism(mechanism())
    };
    let upsertion = || {
        let mechanism = mechanism();
        let length = if d.one_in(30) {
            0
        } else {
            32 * mechanism as usize
        };
        new!(ScramCredentialUpsertion {
            name: user(d),
            mechanism: mechanism,
            iterations: d.mostly(d.pick(&[4096, 16384]), &[4095, 16385, -1]),
            salt: "salt".into(),
            salted_password: vec![7; length].into(),
        })
    };
    new!(AlterUserScramCredentialsRequest {
        deletions: if d.one_in(3) {
            d.some(deletion)
        } else {
            Vec::new()
        },
        upsertions: d.some(upsertion),
    })
}

fn describe_users(d: &Draw<'_>) -> DescribeUserScramCredentialsRequest {
    let users = d.some(|| UserName::default().with_name(user(d)));
    DescribeUserScramCredentialsRequest::default().with_users(d.mostly(Some(users), &[None]))
}

fn alter_quotas(d: &Draw<'_>) -> AlterClientQuotasRequest {
    let part = |kind: &str, name| {
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name)
    };
    let entity = || {
        let (user, client) = (
            part("user", Some(user(d))),
            part("client-id", Some(d.name("app"))),
        );
        let usual = [
            vec![user.clone()],
            vec![client.clone()],
            vec![user.clone(), client.clone()],
            vec![part("client-id", None), user.clone()],
            vec![part("user", None), client],
        ];
        let wrong = [
            vec![],
            vec![part("planet", Some(d.name("mars")))],
            vec![user, part("ip", None)],
        ];
        d.mostly(d.pick(&usual), &wrong)
    };
    let operation = || {
        let key = d.pick(&["producer_byte_rate", "consumer_byte_rate"]);
        new!(OpData {
            key: text(d.mostly(
                key,
                &[
                    "request_percentage",
                    "connection_creation_rate",
                    "no_such_rate"
                ]
            )),
            value: d.mostly(d.pick(&[1.0, 1e6]), &[0.0, -1.0, 1.5, 1e30]),
            remove: d.one_in(4),
        })
    };
    new!(AlterClientQuotasRequest {
        entries: d.each(entity, |it| EntryData::default()
            .with_entity(it)
            .with_ops(d.some(operation))),
        validate_only: d.one_in(4),
    })
}

fn describe_quotas(d: &Draw<'_>) -> DescribeClientQuotasRequest {
    let component = || {
        let kind = d.mostly(d.pick(&["user", "client-id"]), &["ip", "planet", ""]);
        let name = Some(if kind == "user" {
            user(d)
        } else {
            d.name("app")
        });
        let usual = d.pick(&[(0, name.clone()), (1, None), (2, None)]);
        let (match_type, name) =
            d.mostly(usual, &[(0, None), (1, name.clone()), (2, name), (9, None)]);
        new!(ComponentData {
            entity_type: text(kind),
            match_type: match_type,
            _match: name,
        })
    };
    new!(DescribeClientQuotasRequest {
        components: d.some(component),
        strict: d.flip(),
    })
}
