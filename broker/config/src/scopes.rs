//! Collects the TLS and SASL values that were given for a single listener.
//!
//! `listener.name.<listener>.<key>` gives a TLS or SASL key for one listener, and
//! `listener.name.<listener>.<mechanism>.sasl.jaas.config` for one of its mechanisms.

use std::collections::BTreeMap;

use penstock_protocol::sasl::Mechanism;

use super::catalog::{self, REAUTHENTICATION, SASL_JAAS};
use super::entry::Entry;
use super::foreign::{self, Layer};
use super::values::Values;

/// The values that were given for one listener, and perhaps one mechanism.
#[derive(Default)]
pub(super) struct Scopes {
    values: BTreeMap<(String, Option<Mechanism>), Values>,
    pub keys: Vec<ScopedKey>,
}

/// A TLS or SASL key that was given for one listener.
pub(super) struct ScopedKey {
    pub listener: String,
    pub layer: Layer,
    /// The key's origin and name, with which a message about it starts.
    pub place: String,
}

impl Scopes {
    /// As [`Values::insert`], or `None` for a key that can't be given for one listener.
    pub fn insert(&mut self, entry: &Entry) -> Option<Result<Option<String>, String>> {
        let (listener, key) = entry.key.strip_prefix("listener.name.")?.split_once('.')?;
        let split = key.split_once('.').unwrap_or_default();
        let mechanism = Mechanism::named(split.0);
        let (setting, name) = catalog::by_broker_key(mechanism.map_or(key, |_| split.1))?;
        let is_lifetime = setting.broker == REAUTHENTICATION.broker;
        let layer = foreign::layer(name.key).or(is_lifetime.then_some(Layer::Sasl))?;
        if mechanism.is_some() && setting.broker != SASL_JAAS.broker && !is_lifetime {
            return None;
        }
        let listener = listener.to_uppercase();
        let place = format!("{}: {}", entry.origin, entry.key);
        self.keys.push(ScopedKey {
            listener: listener.clone(),
            layer,
            place,
        });
        let values = self.values.entry((listener, mechanism)).or_default();
        Some(values.insert(setting, name, entry))
    }

    pub fn own(&self, listener: &str, mechanism: Option<Mechanism>) -> Option<&Values> {
        self.values.get(&(listener.to_owned(), mechanism))
    }
}
