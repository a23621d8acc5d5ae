//! Access control lists, as Kafka defines them, indexed by the resources that they cover.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

/// The resource name, host or user name that matches every other.
pub const WILDCARD: &str = "*";

/// Declares an enum whose variants have Kafka's numbers.
macro_rules! coded {
    ($name:ident: $($variant:ident = $code:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($variant = $code),*
        }

        impl $name {
            pub fn of(code: i8) -> Option<$name> {
                match code {
                    $($code => Some($name::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

coded!(Kind: Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7);
coded!(Pattern: Literal = 3, Prefixed = 4);
coded!(Permission: Deny = 2, Allow = 3);
coded!(Operation: All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
    ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
    CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub kind: Kind,
    pub pattern: Pattern,
    pub name: String,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    /// `User:<name>`.
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

type ByName = BTreeMap<String, BTreeSet<Rule>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls(BTreeMap<(Kind, Pattern), ByName>);

impl Acls {
    pub fn add(&mut self, acl: Acl) {
        let by_name = self.0.entry((acl.kind, acl.pattern)).or_default();
        by_name.entry(acl.name).or_default().insert(acl.rule);
    }

    pub(super) fn remove(&mut self, acl: &Acl) {
        if let Some(by_name) = self.0.get_mut(&(acl.kind, acl.pattern))
            && let Some(rules) = by_name.get_mut(&acl.name)
            && rules.remove(&acl.rule)
            && rules.is_empty()
        {
            by_name.remove(&acl.name);
            self.0.retain(|_, by_name| !by_name.is_empty());
        }
    }

    /// Each pattern that has rules, in order.
    pub fn patterns(&self) -> impl Iterator<Item = (Kind, Pattern, &str, &BTreeSet<Rule>)> {
        self.0.iter().flat_map(|(&(kind, pattern), by_name)| {
            (by_name.iter()).map(move |(name, rules)| (kind, pattern, name.as_str(), rules))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = Acl> {
        self.patterns().flat_map(|(kind, pattern, name, rules)| {
            rules.iter().map(move |rule| Acl {
                kind,
                pattern,
                name: name.to_owned(),
                rule: rule.clone(),
            })
        })
    }

    /// The rules of every pattern that covers a resource.
    pub fn covering<'a>(&'a self, kind: Kind, name: &'a str) -> impl Iterator<Item = &'a Rule> {
        let literal = self.0.get(&(kind, Pattern::Literal)).into_iter();
        let literal = literal.flat_map(move |it| [it.get(name), it.get(WILDCARD)]);
        let prefixed = self.0.get(&(kind, Pattern::Prefixed)).into_iter();
        let prefixed = prefixed.flat_map(move |it| prefixes(it, name));
        literal.flatten().chain(prefixed).flatten()
    }
}

/// The entries whose key `name` starts with. Each look-up finds one or shortens the name.
fn prefixes<'a>(by_name: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a BTreeSet<Rule>> {
    let mut rest = name;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let mut below = by_name.range::<str, _>((Unbounded, Included(rest)));
            let (key, rules) = below.next_back()?;
            let shared = key.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b);
            let shared = shared.count();
            if shared == key.len() {
                rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(1))];
                return Some(rules);
            }
            rest = &rest[..rest.floor_char_boundary(shared)];
        }
        None
    })
}

impl From<Vec<Acl>> for Acls {
    fn from(list: Vec<Acl>) -> Acls {
        let mut acls = Acls::default();
        list.into_iter().for_each(|acl| acls.add(acl));
        acls
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_walk_finds_exactly_the_prefixes(
            keys in prop::collection::btree_set("[abéè]{1,4}", 0..30),
            name in "[abéè]{0,6}",
        ) {
            let by_name = ByName::from_iter(keys.iter().map(|key| (key.clone(), BTreeSet::new())));
            let expected = keys.iter().rev().filter(|key| name.starts_with(*key));
            let expected = expected.map(|key| std::ptr::from_ref(&by_name[key]));
            prop_assert!(prefixes(&by_name, &name).map(std::ptr::from_ref).eq(expected));
        }
    }
}
