//! Works out the addresses to bind and advertise, and checks that the quorum is this node alone.
//!
//! A listener that asks for security is refused, never served in plaintext. Settings that name
//! another node are refused, so that one cluster's files never start several lone clusters. No
//! name is looked up: the outcome depends only on the settings and the machine's host name.

use std::net::{IpAddr, Ipv6Addr};

use super::{
    catalog::{
        ADVERTISED, CONTROLLER_NAMES, INTER_BROKER, LISTENERS, NODE_ID, PROTOCOL_MAP,
        QUORUM_BOOTSTRAP, VOTERS,
    },
    error::{ConfigError, quote},
    setting::Setting,
    values::Values,
};

const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const LONE: &str = "only a lone node is supported";

/// An address on which clients are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// In upper case.
    pub name: String,
    /// A name, or an address without brackets. Empty for all interfaces.
    pub host: String,
    /// 0 for any free port.
    pub port: u16,
    /// Never empty or a wildcard.
    pub advertised_host: String,
    /// `None` for the port that was bound.
    pub advertised_port: Option<u16>,
}

struct Endpoint {
    name: String,
    host: String,
    port: u16,
}

/// The client listeners.
pub(super) fn resolve(values: &Values, host_name: &str) -> Result<Vec<Listener>, ConfigError> {
    let bound = endpoints(values, LISTENERS)?;
    let controllers = values.list(CONTROLLER_NAMES);
    let controllers: Vec<_> = controllers.iter().map(|name| name.to_uppercase()).collect();
    check_protocols(values, &bound, &controllers)?;
    check_ports(values, &bound)?;
    let all = advertise(values, bound, host_name)?;
    if let Some(name) = controllers
        .iter()
        .find(|&name| all.iter().all(|l| l.name != *name))
    {
        let text = format!("names {}, which is not in listeners", quote(name));
        return Err(values.refuse(CONTROLLER_NAMES, text));
    }
    let (quorum, clients): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|listener| controllers.contains(&listener.name));
    if clients.is_empty() {
        return Err(values.refuse(
            LISTENERS,
            "has only controller listeners; add one for clients",
        ));
    }
    let inter_broker = values.text(INTER_BROKER);
    let inter_broker = inter_broker
        .split('#')
        .next()
        .unwrap_or_default()
        .trim()
        .to_uppercase();
    if !inter_broker.is_empty() && clients.iter().all(|listener| listener.name != inter_broker) {
        let names: Vec<_> = clients
            .iter()
            .map(|listener| listener.name.as_str())
            .collect();
        let text = format!(
            "must be {}, not {}",
            names.join(" or "),
            quote(&inter_broker)
        );
        return Err(values.refuse(INTER_BROKER, text));
    }
    check_voters(values)?;
    check_bootstrap(values, &quorum, &clients, host_name)?;
    Ok(clients)
}

fn endpoints(values: &Values, setting: &Setting) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in values.list(setting) {
        let parsed = item.split_once("://").and_then(|(name, rest)| {
            let (host, port) = address(rest)?;
            (!name.is_empty() && is_name(name)).then(|| Endpoint {
                name: name.to_uppercase(),
                host,
                port,
            })
        });
        let endpoint = parsed.ok_or_else(|| {
            let form = "NAME://host:port, such as PLAINTEXT://localhost:9092";
            values.refuse(setting, format!("must list {form}, not {}", quote(&item)))
        })?;
        if endpoints
            .iter()
            .any(|earlier| earlier.name == endpoint.name)
        {
            let text = format!("has {} twice; each needs its own name", endpoint.name);
            return Err(values.refuse(setting, text));
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

/// Splits `host:port` or `[v6]:port`. The host may be empty.
fn address(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let bare = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .unwrap_or(host);
    let valid = is_name(host) || bare.parse::<Ipv6Addr>().is_ok();
    valid.then_some((bare.to_owned(), port.parse().ok()?))
}

fn is_name(text: &str) -> bool {
    text.len() <= 255
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

fn is_localhost(host: &str) -> bool {
    ["localhost", "127.0.0.1", "::1"]
        .iter()
        .any(|local| local.eq_ignore_ascii_case(host))
}

fn check_protocols(
    values: &Values,
    bound: &[Endpoint],
    controllers: &[String],
) -> Result<(), ConfigError> {
    let known = |name: &str| {
        PROTOCOLS
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name))
    };
    let mut map: Vec<(String, &str)> = Vec::new();
    for item in values.list(PROTOCOL_MAP) {
        let pair = item.split_once(':').and_then(|(name, protocol)| {
            Some((name.trim().to_uppercase(), known(protocol.trim())?))
        });
        let (name, protocol) = pair.ok_or_else(|| {
            let form = format!("NAME:PROTOCOL, with one of {}", PROTOCOLS.join(", "));
            values.refuse(
                PROTOCOL_MAP,
                format!("must list {form}, not {}", quote(&item)),
            )
        })?;
        if map.iter().any(|earlier| earlier.0 == name) {
            return Err(values.refuse(PROTOCOL_MAP, format!("has {} twice", quote(&name))));
        }
        map.push((name, protocol));
    }
    for Endpoint { name, .. } in bound {
        let mapped = map.iter().find(|pair| pair.0 == *name).map(|pair| pair.1);
        let text = match mapped.or_else(|| known(name)) {
            Some("PLAINTEXT") => continue,
            None if controllers.contains(name) => continue,
            Some(protocol) => format!(
                "has {name}, which uses {protocol}, but TLS and SASL are not supported: \
                 Penstock serves only PLAINTEXT"
            ),
            None => format!(
                "has {name}, whose protocol is unknown; \
                 add {name}:PLAINTEXT to listener.security.protocol.map"
            ),
        };
        return Err(values.refuse(LISTENERS, text));
    }
    Ok(())
}

fn check_ports(values: &Values, bound: &[Endpoint]) -> Result<(), ConfigError> {
    for (index, one) in bound.iter().enumerate() {
        let clash = bound[..index].iter().find(|other| {
            let shares_host =
                one.host == other.host || one.host.is_empty() || other.host.is_empty();
            one.port != 0 && one.port == other.port && shares_host
        });
        if let Some(other) = clash {
            let text = format!(
                "gives port {} to both {} and {}",
                one.port, other.name, one.name
            );
            return Err(values.refuse(LISTENERS, text));
        }
    }
    Ok(())
}

fn advertise(
    values: &Values,
    bound: Vec<Endpoint>,
    host_name: &str,
) -> Result<Vec<Listener>, ConfigError> {
    let advertised = endpoints(values, ADVERTISED)?;
    for Endpoint { name, host, .. } in &advertised {
        if bound.iter().all(|endpoint| endpoint.name != *name) {
            return Err(values.refuse(ADVERTISED, format!("has {name}, which is not in listeners")));
        }
        if !host.is_empty() && is_wildcard(host) {
            let text = format!("has {host}, which no client can reach; give this machine's name");
            return Err(values.refuse(ADVERTISED, text));
        }
    }
    let listener = |own: Endpoint| {
        let given = advertised.iter().find(|endpoint| endpoint.name == own.name);
        let host = &given.unwrap_or(&own).host;
        Listener {
            advertised_host: if is_wildcard(host) { host_name } else { host }.to_owned(),
            advertised_port: given.map(|given| given.port).filter(|&port| port != 0),
            name: own.name,
            host: own.host,
            port: own.port,
        }
    };
    Ok(bound.into_iter().map(listener).collect())
}

fn check_voters(values: &Values) -> Result<(), ConfigError> {
    let (voters, node_id) = (values.list(VOTERS), values.number(NODE_ID));
    for voter in &voters {
        let id = voter
            .split_once('@')
            .filter(|(_, rest)| address(rest).is_some());
        let text = match id.and_then(|(id, _)| id.parse::<i64>().ok()) {
            None => format!("must list id@host:port, not {}", quote(voter)),
            Some(_) if voters.len() > 1 => format!("lists {} voters, but {LONE}", voters.len()),
            Some(id) if id != node_id => {
                format!("names node {id}, but this is node {node_id} and {LONE}")
            }
            Some(_) => continue,
        };
        return Err(values.refuse(VOTERS, text));
    }
    Ok(())
}

fn check_bootstrap(
    values: &Values,
    quorum: &[Listener],
    clients: &[Listener],
    host_name: &str,
) -> Result<(), ConfigError> {
    for server in values.list(QUORUM_BOOTSTRAP) {
        let (host, port) = address(&server).ok_or_else(|| {
            values.refuse(
                QUORUM_BOOTSTRAP,
                format!("must list host:port, not {}", quote(&server)),
            )
        })?;
        let is = |other: &str| {
            other.eq_ignore_ascii_case(&host) || (is_localhost(other) && is_localhost(&host))
        };
        let names_machine = is("localhost")
            || is(host_name)
            || clients.iter().any(|client| is(&client.advertised_host));
        let names_itself = quorum.iter().any(|own| {
            let direct = is(&own.host) || (is_wildcard(&own.host) && names_machine);
            (direct && port == own.port)
                || (is(&own.advertised_host) && port == own.advertised_port.unwrap_or(own.port))
        });
        if !names_itself {
            let text = format!(
                "names {server}, which is not this node's controller listener, and {LONE}. \
                 If it is this node, give the address that listeners or advertised.listeners \
                 has for the listener in controller.listener.names"
            );
            return Err(values.refuse(QUORUM_BOOTSTRAP, text));
        }
    }
    Ok(())
}
