//! Loads a broker's settings: gathers the entries, checks each one, and then checks them together.

use std::path::Path;

use super::broker::Config;
use super::container::variables::Variables;
use super::entry::Entry;
use super::error::ConfigError;
use super::foreign::{self, Layer, Verdict};
use super::scopes::Scopes;
use super::values::Values;
use super::warnings::{cluster_warnings, excess_replicas, setting_warnings};
use super::{catalog, group, listeners, placeholder, quorum, security, sources};

impl Config {
    /// Reads a `server.properties` file, then the `KAFKA_*` and the `PENSTOCK_*` variables of
    /// `env`, then `key=value` overrides. The last value of a key counts.
    ///
    /// # Errors
    ///
    /// When the file can't be read, a value is bad, a key is misplaced or mistyped, or a setting
    /// asks for something that isn't supported.
    pub fn load(
        file: Option<&Path>,
        env: impl IntoIterator<Item = (String, String)>,
        overrides: &[String],
    ) -> Result<Config, ConfigError> {
        let variables = Variables::new(env);
        let mut entries = sources::gather(file, &variables, overrides)?;
        let mut harmless = Vec::new();
        // What some of Kafka's variables mean depends on the listeners.
        if let Ok(listeners) =
            listeners::resolve(&CheckedEntries::new(&entries).values, &host_name())
        {
            variables.add_security(&mut entries, &listeners)?;
            let all = entries.clone();
            let is_harmless = |entry: &mut Entry| foreign::is_harmless(entry, &all, &listeners);
            harmless.extend(entries.extract_if(.., is_harmless));
        }
        let checked = CheckedEntries::new(&entries);
        let CheckedEntries {
            values,
            mut warnings,
            mut errors,
            scopes,
            security_keys,
            replica_counts,
        } = checked;
        let listeners = listeners::resolve(&values, &host_name());
        if let Ok(listeners) = &listeners {
            errors.extend(security::unused(&security_keys, listeners));
        }
        if !errors.is_empty() {
            return Err(ConfigError::new(errors.join("\n")));
        }
        check_node_id(&values)?;
        let listeners = listeners?;
        let quorum = quorum::resolve(&values, &listeners, &host_name())?;
        check_zookeeper(&entries, &values)?;
        warnings.extend(harmless.iter().map(|Entry { key, origin, .. }| {
            format!("{origin}: {key} is not a broker's setting, and is ignored")
        }));
        for (index, count) in replica_counts {
            if let Some(excess) = excess_replicas(count, &quorum) {
                warnings[index] += &format!(", and {excess}");
            }
        }
        warnings.extend(setting_warnings(&values));
        warnings.extend(cluster_warnings(&values, &quorum));
        let groups = group::resolve(&values)?;
        let security = security::resolve(&values, &scopes, &listeners, &quorum, &mut warnings)?;
        Ok(Config {
            metrics_listener: listeners::metrics(&values)?,
            ..Config::new(values, listeners, quorum, groups, security, warnings)
        })
    }
}

/// The result of checking each entry on its own.
#[derive(Default)]
struct CheckedEntries {
    values: Values,
    warnings: Vec<String>,
    errors: Vec<String>,
    scopes: Scopes,
    /// The TLS and SASL keys, each with the origin and name that start a message about it.
    security_keys: Vec<(Layer, String)>,
    /// For each key that counts replicas, the index of its warning in `warnings`, and its count.
    replica_counts: Vec<(usize, i64)>,
}

impl CheckedEntries {
    fn new(entries: &[Entry]) -> CheckedEntries {
        let mut checked = CheckedEntries::default();
        for entry in entries {
            let Entry { key, origin, .. } = entry;
            if let Err(text) = placeholder::check(entry) {
                checked.errors.push(format!("{origin}: {text}"));
                continue;
            }
            let layer = foreign::layer(key);
            (checked.security_keys).extend(layer.map(|layer| (layer, format!("{origin}: {key}"))));
            let inserted = match catalog::by_broker_key(key) {
                Some((setting, name)) => Some(checked.values.insert(setting, name, entry)),
                None => checked.scopes.insert(entry),
            };
            let verdict = match inserted {
                Some(Ok(warning)) => warning.map_or(Verdict::Accept, Verdict::Warn),
                Some(Err(error)) => Verdict::Stop(error),
                None => foreign::judge(entry),
            };
            if let (Verdict::Warn(_), Some(count)) = (&verdict, foreign::replica_count(entry)) {
                checked.replica_counts.push((checked.warnings.len(), count));
            }
            let (list, text) = match (verdict, entry.replaces) {
                (Verdict::Accept, None) => continue,
                (Verdict::Accept, Some(line)) => (
                    &mut checked.warnings,
                    format!("{key} replaces the value on line {line}"),
                ),
                (Verdict::Warn(text), _) => (&mut checked.warnings, text),
                (Verdict::Stop(text), _) => (&mut checked.errors, text),
            };
            list.push(format!("{origin}: {text}"));
        }
        checked
    }
}

fn check_node_id(values: &Values) -> Result<(), ConfigError> {
    match values.given_names(catalog::NODE_ID).collect::<Vec<_>>()[..] {
        [(_, node), (_, broker)] if node != broker => Err(values.refuse(
            catalog::NODE_ID,
            format!("is {node} but broker.id is {broker}; set only one of them"),
        )),
        _ => Ok(()),
    }
}

/// Brokers that would have found one another through ZooKeeper must not each start a cluster.
fn check_zookeeper(entries: &[Entry], values: &Values) -> Result<(), ConfigError> {
    use catalog::{QUORUM_BOOTSTRAP, ROLES, VOTERS};
    let is_placed = [VOTERS, QUORUM_BOOTSTRAP, ROLES].map(|it| values.given(it).is_some());
    let asks = |entry: &&Entry| entry.key == "zookeeper.connect" && !entry.value.is_empty();
    match entries.iter().find(asks) {
        Some(Entry { key, origin, .. }) if !is_placed.contains(&true) => {
            Err(ConfigError::new(format!(
                "{origin}: {key} can't be honoured: there is no ZooKeeper, so each broker would \
                 start a cluster of its own. Set controller.quorum.voters, or remove {key} for a \
                 lone node"
            )))
        }
        _ => Ok(()),
    }
}

fn host_name() -> String {
    match rustix::system::uname().nodename().to_str() {
        Ok("" | "(none)") | Err(_) => "localhost".to_owned(),
        Ok(name) => name.to_owned(),
    }
}
