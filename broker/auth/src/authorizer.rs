//! Decides as Kafka's standard authorizer does.
//!
//! A super user may do anything. Otherwise a denial wins over any allowance, and without either
//! the answer is no, unless no ACL covers the resource and such resources are open.

use std::net::IpAddr;

use penstock_config::SecuritySettings;
use penstock_metadata::acl::{Acls, Kind, Operation, Permission, Rule, WILDCARD};

#[derive(Clone, Copy, Debug)]
pub struct Resource<'a>(pub Kind, pub &'a str);

impl<'a> Resource<'a> {
    pub const CLUSTER: Resource<'static> = Resource(Kind::Cluster, "kafka-cluster");

    pub fn topic(name: &'a str) -> Resource<'a> {
        Resource(Kind::Topic, name)
    }

    pub fn group(id: &'a str) -> Resource<'a> {
        Resource(Kind::Group, id)
    }

    pub fn transactional_id(id: &'a str) -> Resource<'a> {
        Resource(Kind::TransactionalId, id)
    }
}

/// Checks the requests of one principal at one address against the ACLs.
pub struct Authorizer<'a> {
    pub(super) settings: &'a SecuritySettings,
    pub(super) acls: &'a Acls,
    pub(super) principal: &'a str,
    pub(super) address: IpAddr,
}

impl Authorizer<'_> {
    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let Resource(kind, name) = resource;
        if self.is_exempt() {
            return true;
        }
        let mut is_covered = false;
        let mut is_allowed = false;
        for rule in self.acls.covering(kind, name) {
            is_covered = true;
            if self.is_subject_to(rule) && covers_operation(rule, operation) {
                match rule.permission {
                    Permission::Deny => return false,
                    Permission::Allow => is_allowed = true,
                }
            }
        }
        is_allowed || (!is_covered && self.settings.allows_unlisted)
    }

    /// Whether there could be a topic that it may write to.
    pub fn allows_some_write(&self) -> bool {
        let topics = self
            .acls
            .patterns()
            .filter(|(kind, ..)| *kind == Kind::Topic);
        let mut names = [WILDCARD]
            .into_iter()
            .chain(topics.map(|(_, _, name, _)| name));
        names.any(|name| self.allows(Operation::Write, Resource::topic(name)))
    }

    fn is_exempt(&self) -> bool {
        !self.settings.has_acls || self.settings.super_users.contains(self.principal)
    }

    fn is_subject_to(&self, rule: &Rule) -> bool {
        let Rule {
            principal, host, ..
        } = rule;
        let is_here = |host: IpAddr| host.to_canonical() == self.address;
        (principal == self.principal || principal == "User:*")
            && (host == WILDCARD || host.parse().is_ok_and(is_here))
    }
}

/// Whether `rule` covers the operation `asked`. Allowing an operation also allows describing its
/// resource, as in Kafka, but denying one denies nothing else.
fn covers_operation(rule: &Rule, asked: Operation) -> bool {
    use Operation::*;
    let is_implied = matches!(
        (rule.operation, asked),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    );
    [asked, All].contains(&rule.operation) || (is_implied && rule.permission == Permission::Allow)
}

#[cfg(test)]
mod tests {
    use penstock_config::Config;
    use penstock_metadata::acl::Operation::*;
    use penstock_metadata::acl::Permission::{Allow, Deny};
    use penstock_metadata::acl::{Acl, Pattern};

    use super::*;

    /// A topic's name that ends in `-` is a prefix.
    type Row = (
        Permission,
        &'static str,
        &'static str,
        Operation,
        &'static str,
    );

    fn ask<T>(rows: &[Row], setting: &str, question: impl FnOnce(Authorizer<'_>) -> T) -> T {
        let on = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let config = Config::load(None, [], &[on.into(), setting.into()]).unwrap();
        let acls = rows
            .iter()
            .map(|&(permission, user, host, operation, name)| Acl {
                kind: Kind::Topic,
                pattern: [Pattern::Literal, Pattern::Prefixed][usize::from(name.ends_with('-'))],
                name: name.into(),
                rule: Rule {
                    principal: format!("User:{user}"),
                    host: host.into(),
                    operation,
                    permission,
                },
            });
        question(Authorizer {
            settings: &config.security,
            acls: &Vec::from_iter(acls).into(),
            principal: "User:ann",
            address: "::1".parse().unwrap(),
        })
    }

    const CLOSED: &str = "super.users=User:root";
    const OPEN: &str = "allow.everyone.if.no.acl.found=true";

    #[test]
    fn denials_win_and_only_allowances_imply() {
        let read = (Allow, "ann", "*", Read, "a-1");
        let cases: &[(&[Row], &str, Operation, bool)] = &[
            (&[], CLOSED, Read, false),
            (&[], OPEN, Read, true),
            (&[(Allow, "bob", "*", Write, "a-")], OPEN, Read, false),
            (&[read], CLOSED, Read, true),
            (&[read], CLOSED, Describe, true),
            (&[read], CLOSED, Write, false),
            (&[read], CLOSED, DescribeConfigs, false),
            (
                &[(Allow, "ann", "*", AlterConfigs, "*")],
                CLOSED,
                DescribeConfigs,
                true,
            ),
            (
                &[(Allow, "*", "0:0:0:0:0:0:0:1", All, "a-")],
                CLOSED,
                Delete,
                true,
            ),
            (
                &[(Allow, "ann", "127.0.0.1", All, "a-")],
                CLOSED,
                Read,
                false,
            ),
            (&[(Allow, "ann", "*", All, "a")], CLOSED, Read, false),
            (&[read, (Deny, "*", "*", All, "a-")], CLOSED, Read, false),
            (
                &[read, (Deny, "ann", "*", Write, "*")],
                CLOSED,
                Describe,
                true,
            ),
            (
                &[read, (Deny, "ann", "*", Describe, "*")],
                CLOSED,
                Describe,
                false,
            ),
            (
                &[(Deny, "ann", "*", All, "*")],
                "super.users=User:x;User:ann",
                Read,
                true,
            ),
        ];
        for (rows, setting, operation, expected) in cases {
            let found = ask(rows, setting, |it| {
                it.allows(*operation, Resource::topic("a-1"))
            });
            assert_eq!(
                found, *expected,
                "{operation:?} under {rows:?} and {setting}"
            );
        }
    }

    #[test]
    fn some_write_is_allowed_unless_each_allowance_is_overruled() {
        let some = |rows: &[Row]| ask(rows, CLOSED, |it| it.allows_some_write());
        let write = (Allow, "ann", "*", Write, "a-b-");
        assert!(some(&[write]) && some(&[write, (Deny, "ann", "*", Write, "a-b-c")]));
        assert!(!some(&[]) && !some(&[write, (Deny, "ann", "*", Write, "a-")]));
    }
}
