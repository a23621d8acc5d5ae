//! Counts the members that use each topic, protocol, pattern or assignor.

use std::collections::BTreeMap;

use super::name::Name;

/// A count for each name. A name whose count reaches zero is removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NameCounts(BTreeMap<Name, usize>);

impl NameCounts {
    /// Returns whether the name is new.
    pub fn add(&mut self, name: &Name) -> bool {
        let count = self.0.entry(name.clone()).or_default();
        *count += 1;
        *count == 1
    }

    /// Returns whether the name is gone.
    pub fn remove(&mut self, name: &str) -> bool {
        match self.0.get_mut(name) {
            Some(count) if *count > 1 => {
                *count -= 1;
                false
            }
            _ => self.0.remove(name).is_some(),
        }
    }

    pub fn count(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.0.keys()
    }

    /// The name with the highest count. Of several, it is the last in order.
    pub fn most_common(&self) -> Option<&Name> {
        let most = self.0.iter().max_by_key(|(_, count)| **count);
        most.map(|(name, _)| name)
    }
}
