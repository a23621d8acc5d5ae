//! The requests of SASL, ACLs, users and quotas.

use kafka_protocol::messages::*;

use super::Source;

pub fn handshake(s: &mut Source) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(s.text())
}

pub fn authenticate(s: &mut Source) -> SaslAuthenticateRequest {
    message!(s, SaslAuthenticateRequest { auth_bytes[0..]: s.bytes() })
}

pub fn create_acls(s: &mut Source) -> CreateAclsRequest {
    use create_acls_request::AclCreation;
    message!(s, CreateAclsRequest {
        creations[0..]: s.array(|s| message!(s, AclCreation {
            resource_type: s.any(),
            resource_name: s.text(),
            resource_pattern_type: s.any(),
            principal: s.text(),
            host: s.text(),
            operation: s.any(),
            permission_type: s.any(),
        })),
    })
}

macro_rules! filter {
    ($s:ident, $kind:ident) => {
        message!($s, $kind {
            resource_type_filter[0..]: $s.any(),
            resource_name_filter: $s.nullable(Source::text),
            pattern_type_filter: $s.any(),
            principal_filter: $s.nullable(Source::text),
            host_filter: $s.nullable(Source::text),
            operation: $s.any(),
            permission_type: $s.any(),
        })
    };
}

pub fn describe_acls(s: &mut Source) -> DescribeAclsRequest {
    filter!(s, DescribeAclsRequest)
}

pub fn delete_acls(s: &mut Source) -> DeleteAclsRequest {
    use delete_acls_request::DeleteAclsFilter;
    message!(s, DeleteAclsRequest { filters[0..]: s.array(|s| filter!(s, DeleteAclsFilter)) })
}

pub fn describe_users(s: &mut Source) -> DescribeUserScramCredentialsRequest {
    use describe_user_scram_credentials_request::UserName;
    message!(s, DescribeUserScramCredentialsRequest {
        users[0..]: s.nullable(|s| s.array(|s| message!(s, UserName { name: s.text() }))),
    })
}

pub fn alter_users(s: &mut Source) -> AlterUserScramCredentialsRequest {
    use alter_user_scram_credentials_request::{ScramCredentialDeletion, ScramCredentialUpsertion};
    message!(s, AlterUserScramCredentialsRequest {
        deletions[0..]: s.array(|s| message!(s, ScramCredentialDeletion {
            name: s.text(),
            mechanism: s.any(),
        })),
        upsertions: s.array(|s| message!(s, ScramCredentialUpsertion {
            name: s.text(),
            mechanism: s.any(),
            iterations: s.any(),
            salt: s.bytes(),
            salted_password: s.bytes(),
        })),
    })
}

pub fn describe_quotas(s: &mut Source) -> DescribeClientQuotasRequest {
    use describe_client_quotas_request::ComponentData;
    message!(s, DescribeClientQuotasRequest {
        components[0..]: s.array(|s| message!(s, ComponentData {
            entity_type: s.text(),
            match_type: s.any(),
            _match: s.nullable(Source::text),
        })),
        strict: s.any(),
    })
}

pub fn alter_quotas(s: &mut Source) -> AlterClientQuotasRequest {
    use alter_client_quotas_request::{EntityData, EntryData, OpData};
    message!(s, AlterClientQuotasRequest {
        entries[0..]: s.array(|s| message!(s, EntryData {
            entity: s.array(|s| message!(s, EntityData {
                entity_type: s.text(),
                entity_name: s.nullable(Source::text),
            })),
            ops: s.array(|s| message!(s, OpData { key: s.text(), value: s.any(), remove: s.any() })),
        })),
        validate_only: s.any(),
    })
}
