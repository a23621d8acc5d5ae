//! `penstock topic give-up`: orders an unclean election for partitions that have no leader.

use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use penstock_client::{Router, check, text};
use serde_json::json;

use crate::error::{Error, Result};
use crate::terminal::{Consent, Format, count, list};

const UNCLEAN: i8 = 1;

#[derive(clap::Args)]
#[command(after_help = "\
A partition stays offline while its records are only on a disk that is missing, or a broker that is
down. This stops the wait: the longest log on a running broker takes over, even an empty one. New
records get the lost ones' offsets, so reset the groups that have read past them.

Examples:
  penstock topic give-up orders
  penstock topic give-up orders --partition 3 --yes")]
pub struct GiveUp {
    /// The topic
    name: String,
    /// A partition; may be repeated [default: all that have no leader]
    #[arg(long = "partition", short, value_name = "N")]
    partitions: Vec<i32>,
    #[command(flatten)]
    consent: Consent,
}

impl GiveUp {
    pub fn run(self, router: &mut Router, format: Format) -> Result {
        let name = &self.name;
        let topic = router.topic(name)?;
        let mut offline = Vec::new();
        for id in topic.select(&self.partitions)? {
            match topic.partition(id.partition)?.leader {
                None => offline.push(id.partition),
                Some(_) if self.partitions.is_empty() => {}
                Some(leader) => {
                    let refusal = format!("broker {leader} leads {id}, so nothing was given up");
                    return Err(Error::new(refusal));
                }
            }
        }
        offline.sort_unstable();
        offline.dedup();
        if !offline.is_empty() {
            format.preview(format!("Partitions without a leader: {}", list(&offline)))?;
            let partitions = count(offline.len(), "partition");
            (self.consent).ask(&format!(
                "give up the missing records of {partitions} for good"
            ))?;
            elect(router, name, &offline)?;
        }
        let outcome = json!({"name": name, "given_up": offline});
        format.show(&outcome, |_| match offline.is_empty() {
            true => format!("Every partition of {name} has a leader."),
            false => format!("Elected leaders for {}.", count(offline.len(), "partition")),
        })
    }
}

fn elect(router: &mut Router, name: &str, indexes: &[i32]) -> Result {
    let asked = TopicPartitions::default()
        .with_topic(text(name))
        .with_partitions(indexes.to_vec());
    let request = ElectLeadersRequest::default()
        .with_election_type(UNCLEAN)
        .with_topic_partitions(Some(vec![asked]))
        .with_timeout_ms(router.change_timeout_ms());
    let response = router.change(&request)?;
    check(response.error_code, None)?;
    let (mut elected, mut failures) = (Vec::new(), Vec::new());
    let topics = response.replica_election_results.into_iter();
    for result in topics.flat_map(|topic| topic.partition_result) {
        let index = result.partition_id;
        match check(result.error_code, result.error_message.as_ref()) {
            Ok(()) => elected.push(format!("{name}-{index}")),
            Err(cause) => failures.push(format!("cannot give up {name}-{index}: {cause}")),
        }
    }
    if failures.is_empty() {
        return Ok(());
    } else if !elected.is_empty() {
        failures.push(format!("gave up {}", elected.join(", ")));
    }
    Err(Error::new(failures.join("; ")))
}
