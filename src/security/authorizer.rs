//! The index of all ACLs, and the authorization decision.
//!
//! A decision takes a few look-ups, however many rules there are for other resources, principals and hosts.
//! So does a change, since every collection that can grow is persistent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::acl::{ANY, Acl, Operation, Pattern, Permission, ResourceKind};
use crate::config::AuthorizerConfig;

const ANY_USER: &str = "User:*";
/// Kafka's protocol has no resource type for a schema registry's subject, so its ACLs are those of a topic with this
/// prefix. No real topic has a colon in its name.
pub const SCHEMA_SUBJECT_PREFIX: &str = ":subject:";

/// ACLs that differ only in their resource, or in how their host is spelled.
type EquivalentAcls = RedBlackTreeSetSync<Arc<Acl>>;
type ByEffect = RedBlackTreeMapSync<(Host, Operation, Permission), EquivalentAcls>;
type ByPrincipal = RedBlackTreeMapSync<String, ByEffect>;
type ByName = RedBlackTreeMapSync<String, ByPrincipal>;

/// An ACL's host in canonical form, since an address can be spelled in many ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Any,
    Address(IpAddr),
    /// Neither an address nor `*`. It matches no client, because host names are not resolved.
    Unmatchable,
}

impl Host {
    fn of(acl: &Acl) -> Self {
        match acl.host.parse::<IpAddr>() {
            Ok(address) => Self::Address(address.to_canonical()),
            Err(_) if acl.host == ANY => Self::Any,
            Err(_) => Self::Unmatchable,
        }
    }
}

/// The client that an authorization decision is about.
#[derive(Clone, Copy)]
pub struct AclSubject<'a> {
    pub principal: &'a str,
    /// See [`super::tls::CertificateUser::legacy_name`].
    pub legacy_principal: Option<&'a str>,
    pub address: IpAddr,
}

impl<'a> AclSubject<'a> {
    pub fn is_super_user(self, config: &AuthorizerConfig) -> bool {
        self.principals().any(|it| config.super_users.contains(it))
    }

    fn principals(self) -> impl Iterator<Item = &'a str> {
        [self.principal].into_iter().chain(self.legacy_principal)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    /// No map in here is empty.
    rules: BTreeMap<(ResourceKind, Pattern), ByName>,
    /// A second index of the ACLs that allow, without regard to the resource's name.
    grants: BTreeMap<ResourceKind, ByPrincipal>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        let by_effect = self.rules.values().flat_map(ByName::values).flat_map(ByPrincipal::values);
        by_effect.flat_map(ByEffect::values).flatten().map(Arc::as_ref)
    }

    pub fn set(&mut self, acl: &Acl, is_present: bool) {
        let acl = Arc::new(acl.clone());
        let by_name = self.rules.entry((acl.kind, acl.pattern)).or_default();
        let was_present =
            edit(by_name, &acl.name, ByPrincipal::is_empty, |rules| set_in(rules, &acl, is_present));
        self.count = self.count + usize::from(is_present) - usize::from(was_present);
        if acl.permission == Permission::Allow {
            set_in(self.grants.entry(acl.kind).or_default(), &acl, is_present);
        }
        self.rules.retain(|_, by_name| !by_name.is_empty());
        self.grants.retain(|_, by_principal| !by_principal.is_empty());
    }

    pub fn allows(
        &self,
        config: &AuthorizerConfig,
        subject: AclSubject,
        operation: Operation,
        (kind, name): (ResourceKind, &str),
    ) -> bool {
        Self::decide(config, subject, operation, self.for_resource(kind, name))
    }

    /// For a subject of the schema registry.
    pub fn allows_schema_subject(
        &self,
        config: &AuthorizerConfig,
        client: AclSubject,
        operation: Operation,
        subject: &str,
    ) -> bool {
        let own = format!("{SCHEMA_SUBJECT_PREFIX}{subject}");
        let topic = topic_of_schema_subject(subject);
        let rules =
            topic.into_iter().chain([&*own]).flat_map(|name| self.for_resource(ResourceKind::Topic, name));
        Self::decide(config, client, operation, rules)
    }

    fn decide<'a>(
        config: &AuthorizerConfig,
        subject: AclSubject<'a>,
        operation: Operation,
        of_resource: impl Iterator<Item = &'a ByPrincipal>,
    ) -> bool {
        if !config.is_enabled || subject.is_super_user(config) {
            return true;
        }
        let (mut has_rules, mut is_allowed) = (false, false);
        for rules in of_resource {
            has_rules = true;
            for permission in permissions(rules, subject, operation) {
                if permission == Permission::Deny {
                    return false;
                }
                is_allowed = true;
            }
        }
        is_allowed || !has_rules && config.allows_without_acl
    }

    /// Whether there is any name for which [`Self::allows`] would say yes.
    pub fn allows_any_resource(
        &self,
        config: &AuthorizerConfig,
        subject: AclSubject,
        operation: Operation,
        kind: ResourceKind,
    ) -> bool {
        let allows = |name: &str| self.allows(config, subject, operation, (kind, name));
        // No ACL has an empty name, so only the wildcard ACLs apply to it.
        if allows("") {
            return true;
        }
        let mut wildcard =
            self.for_resource(kind, "").flat_map(|rules| permissions(rules, subject, operation));
        if wildcard.any(|permission| permission == Permission::Deny) {
            return false;
        }
        self.granted(subject, operation, kind).any(|acl| match acl.pattern {
            Pattern::Literal => allows(&acl.name),
            // A deny ACL for the literal name that equals the prefix still leaves longer names allowed.
            Pattern::Prefixed => allows(&format!("{}\0", acl.name)),
        })
    }

    fn granted<'a>(
        &'a self,
        subject: AclSubject<'a>,
        operation: Operation,
        kind: ResourceKind,
    ) -> impl Iterator<Item = &'a Arc<Acl>> {
        let grants = self.grants.get(&kind).into_iter();
        grants
            .flat_map(move |rules| for_subject(rules, subject, operation))
            .flat_map(|(_, equivalent)| equivalent)
    }

    fn for_resource<'a>(
        &'a self,
        kind: ResourceKind,
        name: &'a str,
    ) -> impl Iterator<Item = &'a ByPrincipal> {
        let literal = self.rules.get(&(kind, Pattern::Literal)).into_iter();
        let literal =
            literal.flat_map(move |by_name| [name, ANY].into_iter().filter_map(|name| by_name.get(name)));
        literal.chain(
            self.rules
                .get(&(kind, Pattern::Prefixed))
                .into_iter()
                .flat_map(move |by_name| matching_prefixes(by_name, name)),
        )
    }
}

/// The topic whose ACLs also apply to the subjects `TOPIC-key` and `TOPIC-value`.
pub fn topic_of_schema_subject(subject: &str) -> Option<&str> {
    subject.strip_suffix("-value").or(subject.strip_suffix("-key")).filter(|it| !it.contains(':'))
}

/// Changes the value of `key`, and removes the entry if the value becomes empty.
fn edit<K: Ord + Clone, V: Clone + Default, T>(
    map: &mut RedBlackTreeMapSync<K, V>,
    key: &K,
    is_empty: fn(&V) -> bool,
    change: impl FnOnce(&mut V) -> T,
) -> T {
    let mut value = map.get(key).cloned().unwrap_or_default();
    let outcome = change(&mut value);
    match is_empty(&value) {
        true => _ = map.remove_mut(key),
        false => map.insert_mut(key.clone(), value),
    }
    outcome
}

/// Adds or removes the ACL. Returns whether it was present before.
fn set_in(rules: &mut ByPrincipal, acl: &Arc<Acl>, is_present: bool) -> bool {
    edit(rules, &acl.principal, ByEffect::is_empty, |own| {
        edit(own, &(Host::of(acl), acl.operation, acl.permission), EquivalentAcls::is_empty, |equivalent| {
            let was_present = equivalent.remove_mut(acl);
            if is_present {
                equivalent.insert_mut(acl.clone());
            }
            was_present
        })
    })
}

/// The ACLs that apply to this subject and operation. It looks at one entry for each operation and
/// permission, for up to three principals and two hosts.
fn for_subject<'a>(
    rules: &'a ByPrincipal,
    subject: AclSubject<'a>,
    operation: Operation,
) -> impl Iterator<Item = (Permission, &'a EquivalentAcls)> + 'a {
    let hosts = [Host::Any, Host::Address(subject.address.to_canonical())];
    let own = subject.principals().chain([ANY_USER]).filter_map(|principal| rules.get(principal));
    own.flat_map(move |own| {
        hosts.into_iter().flat_map(move |host| {
            own.range((host, Operation::All, Permission::Deny)..)
                .take_while(move |((other, ..), _)| *other == host)
        })
    })
    .filter(move |(_, equivalent)| equivalent.first().is_some_and(|acl| acl.covers_operation(operation)))
    .map(|((.., permission), equivalent)| (*permission, equivalent))
}

fn permissions<'a>(
    rules: &'a ByPrincipal,
    subject: AclSubject<'a>,
    operation: Operation,
) -> impl Iterator<Item = Permission> + 'a {
    for_subject(rules, subject, operation).map(|(permission, _)| permission)
}

/// The entries whose keys are prefixes of `name`, longest first. At a key that is not a prefix, the search
/// skips to the part that the key shares with `name`, since no longer prefix can remain.
fn matching_prefixes<'a>(by_name: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a ByPrincipal> {
    let mut limit = Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, rules) = by_name.range::<str, _>((Unbounded, limit)).next_back()?;
            let shared = key
                .chars()
                .zip(name.chars())
                .take_while(|(one, other)| one == other)
                .map(|(c, _)| c.len_utf8())
                .sum();
            if shared == key.len() {
                limit = Excluded(&name[..shared]);
                return Some(rules);
            }
            limit = Included(&name[..shared]);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: ResourceKind = ResourceKind::Topic;

    fn allow(name: &str, host: &str) -> Acl {
        let [name, principal, host] = [name, "User:a", host].map(str::to_owned);
        let (pattern, operation, permission) = (Pattern::Literal, Operation::Write, Permission::Allow);
        Acl { kind: TOPIC, pattern, name, principal, host, operation, permission }
    }

    fn subject<'a>(principal: &'a str, address: &str) -> AclSubject<'a> {
        AclSubject { principal, legacy_principal: None, address: address.parse().unwrap() }
    }

    #[test]
    fn a_lookup_visits_only_the_acls_for_the_subjects_principal_and_host() {
        let mut acls = Acls::default();
        (0..10_000)
            .for_each(|at| acls.set(&allow("t", &format!("::FFFF:10.0.{}.{}", at / 256, at % 256)), true));
        let visited = |subject| {
            let applicable =
                acls.for_resource(TOPIC, "t").flat_map(|rules| for_subject(rules, subject, Operation::Write));
            (applicable.count(), acls.granted(subject, Operation::Write, TOPIC).count())
        };
        assert_eq!(visited(subject("User:a", "10.0.7.7")), (1, 1));
        assert_eq!(visited(subject("User:a", "::ffff:10.0.7.7")), (1, 1));
        assert_eq!(visited(subject("User:a", "10.1.0.0")), (0, 0));
        assert_eq!(visited(subject("User:b", "10.0.7.7")), (0, 0));
    }

    #[test]
    fn a_granted_prefix_counts_until_all_of_it_is_denied() {
        let config = AuthorizerConfig { is_enabled: true, ..AuthorizerConfig::default() };
        let rule = |pattern, name, permission| Acl { pattern, permission, ..allow(name, ANY) };
        for (pattern, name, expected) in
            [(Pattern::Literal, "ab", true), (Pattern::Prefixed, "a", false), (Pattern::Literal, ANY, false)]
        {
            let mut acls = Acls::default();
            acls.set(&rule(Pattern::Prefixed, "ab", Permission::Allow), true);
            acls.set(&rule(pattern, name, Permission::Deny), true);
            assert_eq!(
                acls.allows_any_resource(&config, subject("User:a", "::1"), Operation::Write, TOPIC),
                expected
            );
        }
    }
}
