//! Works out this node's part in the metadata quorum, and where the other nodes are.
//!
//! A node founds a cluster by itself only when no setting names another node, so one cluster's
//! files never start several lone clusters. No name is looked up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::address::{Address, is_localhost, is_wildcard, split_host_port};
use super::catalog::{
    AUTO_JOIN, CLUSTER_ID, HEARTBEAT, MAX_FEATURE_LEVEL, NODE_ID, QUORUM_BOOTSTRAP, ROLES, SESSION,
    VOTERS,
};
use super::error::{ConfigError, quote};
use super::listeners::{Listener, Listeners};
use super::setting::Setting;
use super::values::Values;

/// When a node with an empty folder founds a cluster. It never does once a node of an existing
/// cluster has connected to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Founding {
    /// The node has no address at which an earlier cluster could know it.
    AtOnce,
    /// The node's settings describe a cluster with it as the only voter.
    UnlessCalled,
    /// A cluster may have grown from this node, so it waits for a node that has no cluster either.
    ForNewcomer,
    /// When every listed voter is empty.
    WithOtherVoters,
    Never,
}

#[derive(Clone, Debug)]
pub struct QuorumConfig {
    /// Whether this node has the controller role, and so votes.
    pub votes: bool,
    /// Whether a controller asks to be a voter when it joins, rather than wait to be added.
    pub asks_to_vote: bool,
    /// `None` on a lone node, and on one that doesn't vote.
    pub listener: Option<Listener>,
    /// Whether its controller listener is known by a loopback address, and so takes no caller from
    /// another machine, whatever interfaces it is bound to.
    pub is_local: bool,
    /// `controller.quorum.voters`, by node id.
    pub voters: BTreeMap<i32, Address>,
    /// The other nodes that the settings name.
    pub seeds: Vec<Address>,
    pub founding: Founding,
    /// `cluster.id`.
    pub cluster_id: Option<String>,
    /// `feature.level.max`.
    pub max_feature_level: Option<u16>,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
}

impl QuorumConfig {
    /// Whether no peer can ever join.
    pub fn is_lone(&self) -> bool {
        self.votes && self.listener.is_none()
    }
}

pub(super) fn resolve(
    values: &Values,
    listeners: &Listeners,
    host_name: &str,
) -> Result<QuorumConfig, ConfigError> {
    let votes = values.has_role("controller");
    let node = values.number(NODE_ID) as i32;
    let voters = voters(values)?;
    if !voters.is_empty() && votes != voters.contains_key(&node) {
        let text = if votes {
            format!(
                "doesn't list this node, {node}, which has the controller role; \
                 list it, or set process.roles=broker"
            )
        } else {
            format!("lists this node, {node}, but process.roles doesn't include controller")
        };
        return Err(values.refuse(VOTERS, text));
    }
    let mut servers = Vec::new();
    for server in values.list(QUORUM_BOOTSTRAP) {
        servers.push(reachable(values, QUORUM_BOOTSTRAP, &server, &server)?);
    }
    // Ignoring such a server would let this node, once wiped, form a second cluster.
    let is_voter = |server: &&Address| voters.values().any(|voter| voter == *server);
    if let Some(other) = servers
        .iter()
        .find(|server| !voters.is_empty() && !is_voter(server))
    {
        let text = format!(
            "names {other}, which controller.quorum.voters doesn't; set only one of the two"
        );
        return Err(values.refuse(QUORUM_BOOTSTRAP, text));
    }
    // Kafka's own sample file says this, and no other machine can have joined by that name.
    let is_sample = !servers.is_empty() && servers.iter().all(|it| it.host == "localhost");
    let seeds: Vec<_> = if voters.is_empty() {
        servers.retain(|server| !(votes && names_itself(server, listeners, host_name)));
        servers
    } else {
        let others = voters.iter().filter(|(id, _)| **id != node);
        others.map(|(_, address)| address.clone()).collect()
    };
    let listener = listeners.controllers.first().filter(|_| votes).cloned();
    if !votes && seeds.is_empty() {
        let text = "is broker, so controller.quorum.voters or \
                    controller.quorum.bootstrap.servers must say where the quorum is";
        return Err(values.refuse(ROLES, text));
    }
    if votes && listener.is_none() && !seeds.is_empty() {
        let text = format!(
            "names {}, but this node has no controller listener. Add one to listeners, such as \
             CONTROLLER://:9093, or set process.roles=broker",
            seeds[0]
        );
        let setting = if voters.is_empty() {
            QUORUM_BOOTSTRAP
        } else {
            VOTERS
        };
        return Err(values.refuse(setting, text));
    }
    let has_fixed_port =
        (listener.as_ref()).is_some_and(|it| it.advertised_port.unwrap_or(it.port) != 0);
    let founding = match (seeds.is_empty(), voters.is_empty()) {
        (false, false) if votes => Founding::WithOtherVoters,
        (false, _) => Founding::Never,
        (true, _) if !has_fixed_port => Founding::AtOnce,
        (true, true) if !is_sample => Founding::ForNewcomer,
        (true, _) => Founding::UnlessCalled,
    };
    let is_local = listener.as_ref().is_some_and(|own| {
        let listed = voters.get(&node);
        is_localhost(listed.map_or(&own.advertised_host, |it| &it.host))
    });
    let (heartbeat_interval, session_timeout) = session(values)?;
    Ok(QuorumConfig {
        votes,
        asks_to_vote: !voters.is_empty() || values.text(AUTO_JOIN) == "true",
        listener,
        is_local,
        voters,
        seeds,
        founding,
        cluster_id: cluster_id(values)?,
        max_feature_level: values.given_number(MAX_FEATURE_LEVEL).map(|max| max as u16),
        heartbeat_interval,
        session_timeout,
    })
}

fn cluster_id(values: &Values) -> Result<Option<String>, ConfigError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.=".contains(c);
    match values.given(CLUSTER_ID) {
        Some(id) if id.len() > 64 || !id.chars().all(is_allowed) => {
            let form = "up to 64 letters, digits and marks of -_.=";
            Err(values.refuse(CLUSTER_ID, format!("must be {form}, not {}", quote(&id))))
        }
        given => Ok(given),
    }
}

fn voters(values: &Values) -> Result<BTreeMap<i32, Address>, ConfigError> {
    let mut voters = BTreeMap::new();
    for voter in values.list(VOTERS) {
        let split = voter.split_once('@');
        let split =
            split.and_then(|(id, rest)| Some((id.parse().ok().filter(|id| *id >= 0)?, rest)));
        let (id, rest) = split.ok_or_else(|| {
            let text = format!("must list id@host:port, not {}", quote(&voter));
            values.refuse(VOTERS, text)
        })?;
        let address = reachable(values, VOTERS, rest, &voter)?;
        if voters.values().any(|earlier| *earlier == address) {
            return Err(values.refuse(VOTERS, format!("has {address} twice")));
        }
        if voters.insert(id, address).is_some() {
            return Err(values.refuse(VOTERS, format!("has node {id} twice")));
        }
    }
    Ok(voters)
}

/// Reads the `host:port` in one `item` of a list.
fn reachable(
    values: &Values,
    setting: &Setting,
    text: &str,
    item: &str,
) -> Result<Address, ConfigError> {
    match split_host_port(text) {
        Some((host, port)) if !host.is_empty() && port != 0 => Ok(Address { host, port }),
        _ => {
            let id = if text == item { "" } else { "id@" };
            let text = format!("must list {id}host:port, not {}", quote(item));
            Err(values.refuse(setting, text))
        }
    }
}

fn names_itself(Address { host, port }: &Address, listeners: &Listeners, host_name: &str) -> bool {
    let is = |other: &str| {
        other.eq_ignore_ascii_case(host) || (is_localhost(other) && is_localhost(host))
    };
    let names_machine = is("localhost")
        || is(host_name)
        || (listeners.clients.iter()).any(|client| is(&client.advertised_host));
    listeners.controllers.iter().any(|own| {
        let direct = is(&own.host) || (is_wildcard(&own.host) && names_machine);
        (direct && *port == own.port)
            || (is(&own.advertised_host) && *port == own.advertised_port.unwrap_or(own.port))
    })
}

/// The heartbeat interval and the session timeout. If only one is given, the other is adjusted so
/// that a session lasts at least four heartbeats.
fn session(values: &Values) -> Result<(Duration, Duration), ConfigError> {
    let interval = values.duration(HEARTBEAT);
    let timeout = values.duration(SESSION);
    match (values.given(HEARTBEAT), values.given(SESSION)) {
        (_, None) => Ok((interval, timeout.max(interval * 4))),
        (None, _) => Ok((interval.min(timeout / 4), timeout)),
        _ if timeout >= interval * 2 => Ok((interval, timeout)),
        _ => Err(values.refuse(
            SESSION,
            "must be at least twice broker.heartbeat.interval.ms, or healthy brokers are fenced",
        )),
    }
}
