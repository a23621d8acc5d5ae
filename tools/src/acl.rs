//! `penstock acl`: who may do what.

use clap::ValueEnum;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use penstock_client::{Route, Router, check, text};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::remote;
use crate::terminal::{Consent, Format, Table, count};

/// Kafka's numbers.
const ANY: i8 = 1;
const KINDS: [(i8, &str); 6] = [
    (2, "topic"),
    (3, "group"),
    (4, "cluster"),
    (5, "transactional-id"),
    (6, "delegation-token"),
    (7, "user"),
];
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const MAX_FILTERS: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock acl allow alice read,write --topic orders
  penstock acl allow alice read --group billing- --prefixed
  penstock acl list --user alice")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List ACLs: all, or those of one user or for one name
    #[command(after_help = "\
Examples:
  penstock acl list --topic orders")]
    List(Filter),
    /// Let a user do something
    #[command(after_help = "\
Examples:
  penstock acl allow alice read,write --topic orders --group billing")]
    Allow(Grant),
    /// Keep a user from something, whatever else allows it
    #[command(after_help = "\
Examples:
  penstock acl deny '*' all --topic secret- --prefixed")]
    Deny(Grant),
    /// Remove the ACLs that `list` shows with the same options
    #[command(after_help = "\
Examples:
  penstock acl remove --user alice --topic orders")]
    Remove {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A group, or * for all; may be repeated
    #[arg(long, value_name = "ID")]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
}

#[derive(clap::Args)]
struct Grant {
    /// The user, or * for all
    user: String,
    /// Separated by commas
    #[arg(required = true, value_delimiter = ',', num_args = 1)]
    operations: Vec<Operation>,
    #[command(flatten)]
    resources: Resources,
    /// Cover every name that starts with the one given
    #[arg(long)]
    prefixed: bool,
    /// Only from this IP address
    #[arg(long, default_value = "*", value_name = "ADDRESS")]
    host: String,
}

#[derive(clap::Args)]
struct Filter {
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only for this operation
    #[arg(long)]
    operation: Option<Operation>,
    #[command(flatten)]
    resources: Resources,
}

#[derive(Clone, Copy, ValueEnum)]
enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

#[derive(Serialize)]
struct Shown {
    principal: String,
    permission: &'static str,
    operation: String,
    resource: &'static str,
    name: String,
    prefixed: bool,
    host: String,
}

pub fn run(options: Options) -> Result {
    let (router, format) = (&mut options.remote.connect()?, options.format);
    let acls = match options.command {
        Command::List(filter) => filter.list(router)?,
        Command::Allow(grant) => grant.add(router, ALLOW)?,
        Command::Deny(grant) => grant.add(router, DENY)?,
        Command::Remove { filter, consent } => {
            let acls = filter.list(router)?;
            if acls.is_empty() {
                return Err(Error::new("no ACL matches"));
            }
            format.preview(table(&shown(&acls)))?;
            consent.ask(&format!("remove {}", count(acls.len(), "ACL")))?;
            remove(router, &acls).map_err(|cause| cause.context("cannot remove the ACLs"))?;
            return format.show(&shown(&acls), |all| {
                format!("Removed {}.", count(all.len(), "ACL"))
            });
        }
    };
    format.show(&shown(&acls), |all| table(all))
}

impl Resources {
    fn each(&self) -> Vec<(i8, &str)> {
        let named = [
            (0, &self.topic),
            (1, &self.group),
            (3, &self.transactional_id),
        ]
        .into_iter();
        let named = named.flat_map(|(at, names)| names.iter().map(move |it| (KINDS[at].0, &**it)));
        named
            .chain(self.cluster.then_some((KINDS[2].0, "kafka-cluster")))
            .collect()
    }
}

fn principal(user: &str) -> String {
    format!("User:{}", user.strip_prefix("User:").unwrap_or(user))
}

impl Grant {
    fn add(&self, router: &mut Router, permission: i8) -> Result<Vec<AclCreation>> {
        let mut acls = Vec::new();
        for (kind, name) in self.resources.each() {
            acls.extend(self.operations.iter().map(|operation| {
                AclCreation::default()
                    .with_resource_type(kind)
                    .with_resource_name(text(name))
                    .with_resource_pattern_type(if self.prefixed { PREFIXED } else { LITERAL })
                    .with_principal(text(&principal(&self.user)))
                    .with_host(text(&self.host))
                    .with_operation(*operation as i8)
                    .with_permission_type(permission)
            }));
        }
        if acls.is_empty() {
            return Err(Error::new(
                "give --topic, --group, --transactional-id or --cluster",
            ));
        }
        let results = router
            .change(&CreateAclsRequest::default().with_creations(acls.clone()))?
            .results;
        let added = results
            .iter()
            .try_for_each(|it| check(it.error_code, it.error_message.as_ref()));
        added.map_err(|cause| cause.context("cannot add every ACL"))?;
        Ok(acls)
    }
}

impl Filter {
    fn list(&self, router: &mut Router) -> Result<Vec<AclCreation>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(self.user.as_ref().map(|user| text(&principal(user))))
            .with_host_filter(None)
            .with_operation(self.operation.map_or(ANY, |operation| operation as i8))
            .with_permission_type(ANY);
        let response = router.retry(|router| {
            let response = router.send(Route::Any, &request)?;
            check(response.error_code, response.error_message.as_ref()).map(|()| response)
        });
        let mut found = response
            .map_err(|cause| cause.context("cannot list the ACLs"))?
            .resources;
        let wanted = self.resources.each();
        found.retain(|it| {
            wanted.is_empty() || wanted.contains(&(it.resource_type, &it.resource_name))
        });
        let acls = found.iter().flat_map(|resource| {
            resource.acls.iter().map(|acl| {
                AclCreation::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name.clone())
                    .with_resource_pattern_type(resource.pattern_type)
                    .with_principal(acl.principal.clone())
                    .with_host(acl.host.clone())
                    .with_operation(acl.operation)
                    .with_permission_type(acl.permission_type)
            })
        });
        Ok(acls.collect())
    }
}

/// Removes exactly these, and so none that the user wasn't shown.
fn remove(router: &mut Router, acls: &[AclCreation]) -> Result {
    for some in acls.chunks(MAX_FILTERS) {
        let filters = some.iter().cloned().map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource_type)
                .with_resource_name_filter(Some(acl.resource_name))
                .with_pattern_type_filter(acl.resource_pattern_type)
                .with_principal_filter(Some(acl.principal))
                .with_host_filter(Some(acl.host))
                .with_operation(acl.operation)
                .with_permission_type(acl.permission_type)
        });
        let response =
            router.change(&DeleteAclsRequest::default().with_filters(filters.collect()))?;
        for result in response.filter_results {
            check(result.error_code, result.error_message.as_ref())?;
        }
    }
    Ok(())
}

fn shown(acls: &[AclCreation]) -> Vec<Shown> {
    Vec::from_iter(acls.iter().map(|acl| {
        let operation = Operation::value_variants()
            .iter()
            .find(|it| **it as i8 == acl.operation);
        let operation = operation.and_then(ValueEnum::to_possible_value);
        let kind = KINDS.iter().find(|kind| kind.0 == acl.resource_type);
        Shown {
            principal: acl.principal.to_string(),
            permission: if acl.permission_type == ALLOW {
                "allow"
            } else {
                "deny"
            },
            operation: operation.map_or(acl.operation.to_string(), |it| it.get_name().to_owned()),
            resource: kind.map_or("unknown", |kind| kind.1),
            name: acl.resource_name.to_string(),
            prefixed: acl.resource_pattern_type == PREFIXED,
            host: acl.host.to_string(),
        }
    }))
}

fn table(acls: &[Shown]) -> Table<7> {
    let mut table = Table::new([
        "principal",
        "permission",
        "operation",
        "resource",
        "name",
        "pattern",
        "host",
    ]);
    for it in acls {
        let pattern = if it.prefixed { "prefixed" } else { "literal" };
        table.row([
            &it.principal,
            &it.permission,
            &it.operation,
            &it.resource,
            &it.name,
            &pattern,
            &it.host,
        ]);
    }
    table
}
