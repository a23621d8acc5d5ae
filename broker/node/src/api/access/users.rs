//! DescribeUserScramCredentials and AlterUserScramCredentials.

use indexmap::{IndexMap, IndexSet};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use penstock_metadata::acl::Operation;
use penstock_metadata::{Access, AccessChange, Credential, SecretBytes};
use penstock_protocol::sasl::{Keys, Mechanism, salt_from};

use super::changes::{Planned, check_name, commit};
use crate::api::caller::Caller;
use crate::api::codec::{error_fields, text};
use crate::api::duplicates::repeated;
use crate::env::Env;
use crate::failure::Failure;

const NOT_FOUND: Failure =
    Failure::Credential(Code::ResourceNotFound, "The user has no such credential.");
const TWICE: Failure = Failure::Credential(
    Code::DuplicateResource,
    "The request names the credential twice.",
);

/// What a request wants of one of a user's credentials.
struct CredentialChange<'a> {
    /// The number of the SCRAM mechanism.
    code: i8,
    /// `None` deletes the credential.
    new: Option<&'a ScramCredentialUpsertion>,
}

pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let ready = caller.catch_up_for(Operation::Describe).await;
    let (code, message) = error_fields(&ready);
    let response = DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message);
    let Ok(image) = ready else {
        return response;
    };
    let users = &image.access.users;
    let asked = request.users.unwrap_or_default();
    let twice = repeated(asked.iter().map(|user| user.name.as_str()));
    let names: IndexSet<&str> = match asked.is_empty() {
        true => users.keys().map(String::as_str).collect(),
        false => asked.iter().map(|user| user.name.as_str()).collect(),
    };
    let results = names.into_iter().map(|name| {
        let found = if twice.contains(name) {
            Err(TWICE)
        } else {
            users.get(name).ok_or(NOT_FOUND)
        };
        let (code, message) = error_fields(&found);
        let credentials = found.into_iter().flatten().map(|(mechanism, credential)| {
            (CredentialInfo::default().with_mechanism(*mechanism))
                .with_iterations(credential.iterations as i32)
        });
        DescribeUserScramCredentialsResult::default()
            .with_user(text(name))
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(credentials.collect())
    });
    response.with_results(results.collect())
}

/// All of one user's changes are made, or none.
pub(in crate::api) async fn alter<E: Env>(
    caller: &Caller<'_, E>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let ready = caller.catch_up_for(Operation::Alter).await;
    let mut by_user = IndexMap::<&str, Vec<CredentialChange<'_>>>::new();
    let deletions = request.deletions.iter().map(|it| {
        (
            &it.name,
            CredentialChange {
                code: it.mechanism,
                new: None,
            },
        )
    });
    let upsertions = request.upsertions.iter().map(|it| {
        (
            &it.name,
            CredentialChange {
                code: it.mechanism,
                new: Some(it),
            },
        )
    });
    for (user, asked) in deletions.chain(upsertions) {
        by_user.entry(user).or_default().push(asked);
    }
    let planned = by_user.iter().map(|(user, asked)| {
        plan(
            caller,
            &ready.as_ref().map_err(Failure::clone)?.access,
            user,
            asked,
        )
    });
    let outcomes = commit(caller, planned.collect()).await;
    let results = by_user.keys().zip(&outcomes).map(|(user, outcome)| {
        let (code, message) = error_fields(outcome);
        AlterUserScramCredentialsResult::default()
            .with_user(text(user))
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn plan<E: Env>(
    caller: &Caller<'_, E>,
    access: &Access,
    user: &str,
    asked: &[CredentialChange<'_>],
) -> Planned {
    check_name(user).map_err(|_| unacceptable("The user's name is empty or too long."))?;
    let mut changes = Vec::new();
    let mut seen = IndexSet::new();
    if access.seed.is_none() {
        changes.push(AccessChange::Seed(SecretBytes(
            salt_from(None).into_bytes(),
        )));
    }
    for &CredentialChange { code, new } in asked {
        if !seen.insert(code) {
            return Err(TWICE);
        }
        let unknown =
            Failure::Credential(Code::UnsupportedSaslMechanism, "Unknown SCRAM mechanism.");
        let mechanism = Mechanism::of_scram_code(code).ok_or(unknown)?;
        let exists = access
            .users
            .get(user)
            .is_some_and(|own| own.contains_key(&code));
        if caller.context.node.security.has_fixed_user(user, mechanism)
            && (new.is_some() || !exists)
        {
            return Err(unacceptable(
                "The user is given in sasl.jaas.config; change it there.",
            ));
        } else if new.is_none() && !exists {
            return Err(NOT_FOUND);
        }
        let credential = new.map(|new| credential(mechanism, new)).transpose()?;
        changes.push(AccessChange::SetCredential(
            user.to_owned(),
            code,
            credential,
        ));
    }
    Ok(changes)
}

fn credential(mechanism: Mechanism, new: &ScramCredentialUpsertion) -> Result<Credential, Failure> {
    let keys = Keys::of(mechanism, &new.salted_password);
    if !(4096..=16384).contains(&new.iterations) {
        Err(unacceptable("The iterations must be from 4096 to 16384."))
    } else if !(1..=1024).contains(&new.salt.len())
        || new.salted_password.len() != keys.stored.len()
    {
        Err(unacceptable(
            "The salt or the salted password has the wrong length.",
        ))
    } else {
        Ok(Credential {
            salt: SecretBytes(new.salt.to_vec()),
            iterations: new.iterations as u32,
            stored_key: SecretBytes(keys.stored),
            server_key: SecretBytes(keys.server),
        })
    }
}

fn unacceptable(reason: &'static str) -> Failure {
    Failure::Credential(Code::UnacceptableCredential, reason)
}
