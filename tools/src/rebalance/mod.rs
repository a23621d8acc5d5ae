//! `penstock rebalance`: plans moves of replicas, asks, starts them and watches.
//!
//! All that it knows is in the cluster, so it can be interrupted and run again at any point.

mod moves;
mod plan;
#[cfg(test)]
mod tests;
mod throttle;

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use penstock_client::{Partition, Router};
use serde_json::json;

use crate::error::{Error, Result};
use crate::remote;
use crate::replicas;
use crate::terminal::{Consent, Format, Table, count, list, size, tell, warn};
use plan::{Goal, Move};

#[derive(clap::Args)]
#[command(after_help = "\
With neither --drain nor --replicas, it evens out replicas and leaders over the live brokers.
The moves go on after Ctrl-C. While any is under way, the command watches it and plans no more.

Examples:
  penstock rebalance --dry-run
  penstock rebalance --drain 4 --throttle 50MB
  penstock rebalance --topic orders --replicas 3
  penstock rebalance --cancel")]
pub struct Options {
    /// Move every replica off these brokers, separated by commas
    #[arg(long, value_name = "BROKER", value_delimiter = ',')]
    drain: Vec<i32>,
    /// Give each partition this many replicas
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// Move only this topic; may be repeated [default: all, with the cluster's own]
    #[arg(long = "topic", short, value_name = "TOPIC")]
    topics: Vec<String>,
    /// The most that a broker sends or receives for the moves each second, such as 50MB
    #[arg(long, value_name = "BYTES", value_parser = rate)]
    throttle: Option<u64>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Undo the moves that are under way, and lift any throttle
    #[arg(long, conflicts_with_all = ["drain", "replicas", "topics", "throttle", "dry_run"])]
    cancel: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: remote::Options,
}

fn rate(text: &str) -> std::result::Result<u64, &'static str> {
    let bytes = text
        .trim_end_matches("/s")
        .parse::<ByteSize>()
        .ok()
        .map(|size| size.0);
    bytes
        .filter(|bytes| *bytes >= 1000)
        .ok_or("expected at least 1kB, such as 50MB")
}

pub fn run(options: &Options) -> Result {
    let router = &mut options.remote.connect()?;
    let running = moves::running(router)?;
    if options.cancel {
        return options.cancel(router, &running);
    }
    let goal = options.goal(router)?;
    if !running.is_empty() {
        return options.resume(router, &goal, &running);
    }

    let partitions = router.partitions()?;
    let plan = goal.plan(&partitions)?;
    let moved = BTreeSet::from_iter(plan.iter().map(|one| &one.id));
    if let Some(stuck) = partitions
        .iter()
        .find(|one| one.leader.is_none() && moved.contains(&one.id))
    {
        return Err(Error::new(format!(
            "{} is offline, so there is nothing to copy it from",
            stuck.id
        )));
    }
    let is_misled =
        |one: &&Partition| goal.spreads() && goal.covers(&one.id) && moves::is_misled(one);
    let misled = partitions.iter().filter(is_misled).count();
    if plan.is_empty() && misled == 0 {
        if !throttle::topics(router)?.is_empty() {
            warn("replication is still throttled; penstock rebalance --cancel lifts that");
        }
        return options.report(&plan, 0, "Nothing needs to move.");
    }
    options
        .format
        .preview(preview(router, &partitions, &plan, misled))?;
    moves::warn_of_damage(router, &plan, |one| &one.from);
    if options.dry_run {
        return options.report(&plan, 0, "Nothing was changed.");
    }
    options.consent.ask("rebalance")?;
    options.throttle(router, &plan)?;
    moves::start(router, &plan).map_err(unfinished)?;
    options.see_through(router, &goal, &plan, options.throttle.is_some())
}

fn unfinished(cause: Error) -> Error {
    let advice = "moves that have started go on, and any throttle stays. \
                  Run penstock rebalance again to see them through, or with --cancel to undo them";
    Error::of(cause.kind, format!("{cause}; {advice}"))
}

impl Options {
    fn goal(&self, router: &mut Router) -> Result<Goal> {
        router.topics(&self.topics)?;
        let partitions = router.partitions()?;
        let is_known = |id: &i32| {
            router.brokers().contains_key(id)
                || partitions.iter().any(|one| one.replicas.contains(id))
        };
        if let Some(id) = self.drain.iter().find(|id| !is_known(id)) {
            return Err(Error::new(format!(
                "no broker {id} is up or holds a replica"
            )));
        }
        let brokers = router
            .brokers()
            .iter()
            .filter(|(id, _)| !self.drain.contains(id));
        Ok(Goal {
            brokers: brokers
                .map(|(id, broker)| (*id, broker.rack.clone()))
                .collect(),
            drain: self.drain.clone(),
            topics: self.topics.clone(),
            replicas: self.replicas.map(usize::from),
        })
    }

    /// Sees earlier moves through, and succeeds only if they meet this run's goal too.
    fn resume(&self, router: &mut Router, goal: &Goal, running: &[Move]) -> Result {
        self.format.preview(table(running))?;
        tell(format!(
            "The cluster is already moving {}.",
            count(running.len(), "partition")
        ));
        if self.dry_run {
            return self.report(running, 0, "Nothing was changed.");
        }
        self.throttle(router, running)?;
        self.see_through(router, goal, running, true)?;
        // Someone who drained a broker and came back to watch must not be told to refill it.
        if !goal.spreads() && !goal.plan(&router.partitions()?)?.is_empty() {
            return Err(Error::new(
                "those moves were not all that you ask for; run this again",
            ));
        }
        Ok(())
    }

    fn throttle(&self, router: &mut Router, plan: &[Move]) -> Result {
        let set = self
            .throttle
            .map_or(Ok(()), |rate| throttle::set(router, plan, rate));
        set.map_err(|cause| cause.context("cannot set the throttle"))
    }

    fn see_through(&self, router: &mut Router, goal: &Goal, plan: &[Move], lifts: bool) -> Result {
        moves::watch(router, plan).map_err(unfinished)?;
        if lifts && moves::running(router)?.is_empty() {
            throttle::lift(router).map_err(|cause| cause.context("cannot lift the throttle"))?;
        }
        moves::confirm(router, plan)?;
        // Copying a replica is what finds most damage.
        moves::warn_of_damage(router, plan, |one| &one.to);
        let moved = BTreeSet::from_iter(plan.iter().map(|one| &one.id));
        let mut misled = router.partitions()?;
        misled.retain(|one| moved.contains(&one.id) || (goal.spreads() && goal.covers(&one.id)));
        let misled = misled
            .into_iter()
            .filter(moves::is_misled)
            .map(|one| one.id);
        let elected = moves::elect(router, &Vec::from_iter(misled))?;
        let (moved, leaders) = (
            count(plan.len(), "partition"),
            count(elected, "preferred leader"),
        );
        self.report(
            plan,
            elected,
            &format!("Moved {moved}, and elected {leaders}."),
        )
    }

    fn cancel(&self, router: &mut Router, running: &[Move]) -> Result {
        if !running.is_empty() {
            self.format.preview(table(running))?;
            self.consent
                .ask("cancel these moves, and drop what they have copied")?;
            moves::cancel(router, running)?;
        }
        throttle::lift(router)?;
        let summary = format!("Cancelled {}.", count(running.len(), "move"));
        self.format
            .show(&json!({"cancelled": running}), |_| summary)
    }

    fn report(&self, plan: &[Move], elected: usize, summary: &str) -> Result {
        let outcome = json!({"applied": !self.dry_run, "moves": plan, "elected": elected});
        self.format.show(&outcome, |_| summary)
    }
}

fn table(moves: &[Move]) -> Table<3> {
    let mut table = Table::new(["partition", "from", "to"]);
    for one in moves {
        table.row([&one.id, &list(&one.from), &list(&one.to)]);
    }
    table
}

/// The moves, and what they mean for each broker.
fn preview(router: &mut Router, partitions: &[Partition], plan: &[Move], misled: usize) -> String {
    if plan.is_empty() {
        return format!(
            "The preferred replica will take over in {}.",
            count(misled, "partition")
        );
    }
    #[derive(Default)]
    struct Share {
        before: usize,
        after: usize,
        bytes: u64,
    }
    let disks = replicas::disks(router);
    let mut shares = BTreeMap::from_iter(router.brokers().keys().map(|&id| (id, Share::default())));
    let planned = BTreeMap::from_iter(plan.iter().map(|one| (&one.id, &one.to)));
    for Partition { id, replicas, .. } in partitions {
        let sizes = disks
            .values()
            .flatten()
            .filter_map(|disk| disk.sizes.get(id));
        let bytes = sizes.copied().max().unwrap_or(0);
        for &broker in replicas {
            shares.entry(broker).or_default().before += 1;
        }
        for broker in planned.get(id).copied().unwrap_or(replicas) {
            let share = shares.entry(*broker).or_default();
            share.after += 1;
            share.bytes += if replicas.contains(broker) { 0 } else { bytes };
        }
    }
    let mut brokers = Table::new(["broker", "replicas now", "replicas after", "to copy"]);
    for (id, share) in &shares {
        brokers.row([id, &share.before, &share.after, &size(share.bytes)]);
        let free = disks
            .get(id)
            .and_then(|disk| disk.as_ref().ok()?.free_bytes);
        if let Some(free) = free.filter(|free| *free < share.bytes) {
            warn(format!("broker {id} has only {} free", size(free)));
        }
    }
    if plan.iter().any(|one| one.to.len() < one.from.len()) {
        warn("this deletes replicas, which leaves fewer copies of the records");
    }
    format!("{}\n\n{brokers}", table(plan))
}
