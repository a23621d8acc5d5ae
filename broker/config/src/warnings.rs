//! Warnings about valid settings that may not do what their writer expects.

use super::catalog::*;
use super::quorum::QuorumConfig;
use super::topic::Layers;
use super::values::Values;

pub(super) fn setting_warnings(values: &Values) -> Vec<String> {
    let mut warnings = Vec::new();
    for &setting in ALL
        .iter()
        .filter(|setting| setting.broker != NODE_ID.broker)
    {
        for (weaker, _) in values.given_names(setting).skip(1) {
            warnings.push(values.about(setting, format!("is used instead of {}", weaker.key)));
        }
    }
    let topic = Layers::new(values).resolve();
    if topic.is_lazy() {
        let cause = if values.given(FLUSH_MESSAGES).is_some() {
            FLUSH_MESSAGES
        } else {
            FLUSH_MS
        };
        let text = format!(
            "is less safe than the default, which syncs before every acknowledgement: \
             a power cut can lose {}",
            topic.power_cut_loss()
        );
        warnings.push(values.about(cause, text));
    }
    warnings
}

pub(super) fn cluster_warnings(values: &Values, quorum: &QuorumConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    if quorum.voters.len() == 2 {
        let text =
            "lists two voters, which tolerate no failure: both must be up; three tolerate one";
        warnings.push(values.about(VOTERS, text));
    }
    if !quorum.voters.is_empty() && values.given(QUORUM_BOOTSTRAP).is_some() {
        let text = "is used instead of controller.quorum.bootstrap.servers";
        warnings.push(values.about(VOTERS, text));
    }
    for (setting, outcome) in [
        (
            REPLICATION_FACTOR,
            "a topic that doesn't give its own count can't be created",
        ),
        (OFFSETS_REPLICAS, "consumer groups can't be used"),
        (TRANSACTION_REPLICAS, "transactions can't be used"),
        (
            TRANSACTION_MIN_ISR,
            "a coordinator waits for no more replicas than it has",
        ),
        (
            MIN_INSYNC,
            "acks=all waits for no more replicas than a topic has",
        ),
    ] {
        let count = values.given_number(setting).unwrap_or(1);
        if let Some(excess) = excess_replicas(count, quorum) {
            warnings.push(values.about(setting, format!("is {count}, which {excess}: {outcome}")));
        }
    }
    warnings
}

/// The text of a warning, if `count` replicas are more than the brokers that the settings show.
pub(super) fn excess_replicas(count: i64, quorum: &QuorumConfig) -> Option<String> {
    let voters = quorum.voters.len().max(1);
    if quorum.is_lone() {
        (count > 1).then(|| "exceeds this cluster's 1 broker".to_owned())
    } else if quorum.votes && quorum.seeds.len() < voters && count > voters as i64 {
        let plural = if voters == 1 { "" } else { "s" };
        Some(format!(
            "exceeds this cluster's {voters} voter{plural}, unless more brokers join"
        ))
    } else {
        None
    }
}
