//! CreateAcls, DescribeAcls and DeleteAcls.

use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;
use penstock_auth::Resource;
use penstock_metadata::acl::{Acl, Acls, Kind, Operation, Pattern, Permission, Rule, WILDCARD};
use penstock_metadata::{AccessChange, Image};

use super::changes::{Planned, check_name, commit, invalid};
use crate::api::caller::Caller;
use crate::api::codec::{error_fields, text};
use crate::env::Env;
use crate::failure::Failure;

/// Matches anything, as a filter's resource type, pattern type, operation or permission.
const ANY: i8 = 1;
/// As a filter's pattern type: every pattern that covers the name.
const MATCH: i8 = 2;
/// Bounds a request's work, since each filter is compared with every ACL.
const MAX_FILTERS: usize = 1000;
const UNKNOWN_CODE: &str = "The filter has an unknown type or operation.";

pub(in crate::api) async fn create<E: Env>(
    caller: &Caller<'_, E>,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    let ready = prepare(caller, Operation::Alter).await;
    let plan = |asked| -> Planned {
        ready.as_ref().map_err(Failure::clone)?;
        Ok(vec![AccessChange::AddAcl(new_acl(asked)?)])
    };
    let outcomes = commit(caller, request.creations.iter().map(plan).collect()).await;
    let results = outcomes.iter().map(error_fields).map(|(code, message)| {
        AclCreationResult::default()
            .with_error_code(code)
            .with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(in crate::api) async fn describe<E: Env>(
    caller: &Caller<'_, E>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let ready = prepare(caller, Operation::Describe).await;
    let found = ready.and_then(|image| matching(&image.access.acls, &filter));
    let (code, message) = error_fields(&found);
    let found = found.unwrap_or_default();
    let same = |a: &Acl, b: &Acl| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name);
    let resources = found.chunk_by(same).map(|acls| {
        let rules = acls.iter().map(|Acl { rule, .. }| {
            AclDescription::default()
                .with_principal(text(&rule.principal))
                .with_host(text(&rule.host))
                .with_operation(rule.operation as i8)
                .with_permission_type(rule.permission as i8)
        });
        DescribeAclsResource::default()
            .with_resource_type(acls[0].kind as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(rules.collect())
    });
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect())
}

pub(in crate::api) async fn delete<E: Env>(
    caller: &Caller<'_, E>,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    let mut ready = prepare(caller, Operation::Alter).await;
    if request.filters.len() > MAX_FILTERS {
        ready = ready.and(Err(invalid("A request may have at most 1000 filters.")));
    }
    let plan = |filter| -> Planned {
        let acls = &ready.as_ref().map_err(Failure::clone)?.access.acls;
        // A filter that could match nothing would look like a deletion that had nothing to do.
        if !is_known(filter) {
            return Err(invalid(UNKNOWN_CODE));
        }
        Ok(matching(acls, filter)?
            .into_iter()
            .map(AccessChange::RemoveAcl)
            .collect())
    };
    let outcomes = commit(caller, request.filters.iter().map(plan).collect()).await;
    let results = outcomes.iter().map(|outcome| {
        let removed = outcome.iter().flatten().filter_map(|change| match change {
            AccessChange::RemoveAcl(acl) => Some(removed(acl)),
            _ => None,
        });
        let (code, message) = error_fields(outcome);
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(removed.collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

async fn prepare<E: Env>(
    caller: &Caller<'_, E>,
    operation: Operation,
) -> Result<Arc<Image>, Failure> {
    match caller.context.config().security.has_acls {
        true => caller.catch_up_for(operation).await,
        false => Err(Failure::NoAuthorizer),
    }
}

/// Refuses an ACL that could never apply, so that nobody relies on a denial that has no effect.
fn new_acl(asked: &AclCreation) -> Result<Acl, Failure> {
    let vague =
        || invalid("The resource type, pattern type, operation and permission must be definite.");
    let acl = Acl {
        kind: Kind::of(asked.resource_type).ok_or_else(vague)?,
        pattern: Pattern::of(asked.resource_pattern_type).ok_or_else(vague)?,
        name: asked.resource_name.to_string(),
        rule: Rule {
            principal: asked.principal.to_string(),
            host: asked.host.to_string(),
            operation: Operation::of(asked.operation).ok_or_else(vague)?,
            permission: Permission::of(asked.permission_type).ok_or_else(vague)?,
        },
    };
    check_name(&acl.name)?;
    let user = acl.rule.principal.strip_prefix("User:");
    check_name(user.ok_or_else(|| invalid("A principal must be of the form User:NAME."))?)?;
    if acl.rule.host != WILDCARD && acl.rule.host.parse::<IpAddr>().is_err() {
        Err(invalid("A host must be * or one IP address."))
    } else if acl.kind == Kind::Cluster && acl.name != Resource::CLUSTER.1 {
        Err(invalid(
            "The only valid name for the CLUSTER resource is kafka-cluster.",
        ))
    } else {
        Ok(acl)
    }
}

fn is_known(filter: &DeleteAclsFilter) -> bool {
    let kind = filter.resource_type_filter;
    let pattern = filter.pattern_type_filter;
    (kind == ANY || Kind::of(kind).is_some())
        && (matches!(pattern, ANY | MATCH) || Pattern::of(pattern).is_some())
        && (filter.operation == ANY || Operation::of(filter.operation).is_some())
        && (filter.permission_type == ANY || Permission::of(filter.permission_type).is_some())
}

fn matching(acls: &Acls, filter: &DeleteAclsFilter) -> Result<Vec<Acl>, Failure> {
    let kind = filter.resource_type_filter;
    let pattern = filter.pattern_type_filter;
    if [kind, pattern, filter.operation, filter.permission_type]
        .iter()
        .any(|code| *code < ANY)
    {
        return Err(invalid(UNKNOWN_CODE));
    }
    let is = |asked: i8, code: i8| asked == ANY || asked == code;
    let equals =
        |asked: &Option<StrBytes>, text: &str| asked.as_deref().is_none_or(|it| it == text);
    let has_name = |acl: &Acl| match (filter.resource_name_filter.as_deref(), acl.pattern) {
        (name, _) if pattern != MATCH => {
            is(pattern, acl.pattern as i8) && name.is_none_or(|it| it == acl.name)
        }
        (None, _) => true,
        (Some(name), Pattern::Literal) => acl.name == name || acl.name == WILDCARD,
        (Some(name), Pattern::Prefixed) => name.starts_with(&acl.name),
    };
    Ok(Vec::from_iter(acls.iter().filter(|acl| {
        is(kind, acl.kind as i8)
            && has_name(acl)
            && equals(&filter.principal_filter, &acl.rule.principal)
            && equals(&filter.host_filter, &acl.rule.host)
            && is(filter.operation, acl.rule.operation as i8)
            && is(filter.permission_type, acl.rule.permission as i8)
    })))
}

fn removed(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern as i8)
        .with_principal(text(&acl.rule.principal))
        .with_host(text(&acl.rule.host))
        .with_operation(acl.rule.operation as i8)
        .with_permission_type(acl.rule.permission as i8)
}
