//! `penstock group`: its options, and listing and deleting groups.

mod describe;
mod reset;

use std::collections::BTreeMap;

use kafka_protocol::messages::{DeleteGroupsRequest, ListGroupsRequest};
use penstock_client::{Route, Router, check, text};
use serde::Serialize;
use serde_json::json;

use crate::error::Result;
use crate::remote;
use crate::terminal::{Consent, Format, Table, count, or_dash};
use describe::Membership;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  penstock group list
  penstock group describe billing
  penstock group reset billing --to '1h ago'")]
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
    /// List the groups
    #[command(after_help = "\
Examples:
  penstock group list
  penstock group list --json | jq -r '.[] | select(.state == \"Empty\") | .name'")]
    List,
    /// Show a group's members, offsets and lag
    #[command(after_help = "\
Examples:
  penstock group describe billing
  penstock group describe billing --json | jq .lag")]
    Describe {
        /// The group
        name: String,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Options),
    /// Delete groups that have no members, with their offsets
    #[command(after_help = "\
Examples:
  penstock group delete billing
  penstock group delete test-1 test-2 --yes")]
    Delete {
        /// The groups
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

pub fn run(options: Options) -> Result {
    let (router, format) = (&mut options.remote.connect()?, options.format);
    match options.command {
        Command::List => list(router, format),
        Command::Describe { name } => describe::run(router, format, &name),
        Command::Reset(reset) => reset.run(router, format),
        Command::Delete { names, consent } => delete(router, format, names, consent),
    }
}

#[derive(Serialize)]
struct Listed {
    name: String,
    state: Option<String>,
    /// `classic` or `consumer`.
    protocol: Option<String>,
}

/// Each broker knows only the groups that it coordinates, so every one must answer.
fn list(router: &mut Router, format: Format) -> Result {
    let groups = router.retry(|router| {
        router.refresh_brokers()?;
        let mut groups = BTreeMap::new();
        for response in router
            .send_to_all(&ListGroupsRequest::default())
            .into_values()
        {
            let response = response?;
            check(response.error_code, None)?;
            groups.extend(
                response
                    .groups
                    .into_iter()
                    .map(|one| (one.group_id.clone(), one)),
            );
        }
        Ok(groups)
    });
    let groups = groups.map_err(|cause| cause.context("cannot list the groups"))?;
    let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let listed = Vec::from_iter(groups.values().map(|group| Listed {
        name: group.group_id.to_string(),
        state: known(&group.group_state),
        protocol: known(&group.group_type.to_lowercase()),
    }));
    format.show(&listed, |listed| {
        let mut table = Table::new(["group", "state", "protocol"]);
        for group in listed {
            let (state, protocol) = (group.state.as_ref(), group.protocol.as_ref());
            table.row([&group.name, &or_dash(state), &or_dash(protocol)]);
        }
        table
    })
}

fn delete(router: &mut Router, format: Format, mut names: Vec<String>, consent: Consent) -> Result {
    names.sort();
    names.dedup();
    let mut table = Table::new(["group", "committed offsets"]);
    for name in &names {
        Membership::of_existing(router, name)?.require_idle(name)?;
        table.row([name, &describe::committed(router, name)?.len()]);
    }
    format.preview(table)?;
    consent.ask(&format!("delete {} for good", count(names.len(), "group")))?;
    for (done, name) in names.iter().enumerate() {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(name)]);
        let deleted = router.retry(|router| {
            let results = router.send(Route::Group(name), &request)?.results;
            (results.iter()).try_for_each(|result| check(result.error_code, None))
        });
        deleted.map_err(|cause| match done {
            0 => cause.context(format!("cannot delete group {name}")),
            _ => cause.context(format!(
                "deleted {}, but not {name}",
                names[..done].join(", ")
            )),
        })?;
    }
    format.show(&json!({"deleted": names}), |_| {
        format!("Deleted {}.", names.join(", "))
    })
}
