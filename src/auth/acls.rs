//! All access rules, and the one decision that they make.
//!
//! A decision takes a few look-ups, however many rules there are for other resources and principals.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Included, Unbounded};

use rpds::RedBlackTreeMapSync;

use super::acl::{ANY, Acl, Operation, Pattern, Permission, ResourceKind};
use crate::config::Authorizer;

const ANY_USER: &str = "User:*";

type ByPrincipal = RedBlackTreeMapSync<String, BTreeSet<Acl>>;
type ByName = RedBlackTreeMapSync<String, ByPrincipal>;

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub principal: &'a str,
    pub address: IpAddr,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    /// No map in here is empty.
    rules: BTreeMap<(ResourceKind, Pattern), ByName>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.rules.values().flat_map(ByName::values).flat_map(ByPrincipal::values).flatten()
    }

    pub fn set(&mut self, acl: &Acl, is_present: bool) {
        let by_name = self.rules.entry((acl.kind, acl.pattern)).or_default();
        let mut by_principal = by_name.get(&acl.name).cloned().unwrap_or_default();
        let mut own = by_principal.get(&acl.principal).cloned().unwrap_or_default();
        match is_present {
            true => self.count += usize::from(own.insert(acl.clone())),
            false => self.count -= usize::from(own.remove(acl)),
        }
        match own.is_empty() {
            true => _ = by_principal.remove_mut(&acl.principal),
            false => by_principal.insert_mut(acl.principal.clone(), own),
        }
        match by_principal.is_empty() {
            true => _ = by_name.remove_mut(&acl.name),
            false => by_name.insert_mut(acl.name.clone(), by_principal),
        }
        self.rules.retain(|_, by_name| !by_name.is_empty());
    }

    pub fn allows(
        &self,
        config: &Authorizer,
        subject: Subject,
        operation: Operation,
        (kind, name): (ResourceKind, &str),
    ) -> bool {
        if !config.is_on || config.super_users.contains(subject.principal) {
            return true;
        }
        let (mut has_rules, mut is_allowed) = (false, false);
        for rules in self.bearing_on(kind, name) {
            has_rules = true;
            for permission in verdicts(rules, subject, operation) {
                if permission == Permission::Deny {
                    return false;
                }
                is_allowed = true;
            }
        }
        is_allowed || !has_rules && config.allows_without_acl
    }

    /// Whether there is any name for which [`Self::allows`] would say yes.
    pub fn allows_some(
        &self,
        config: &Authorizer,
        subject: Subject,
        operation: Operation,
        kind: ResourceKind,
    ) -> bool {
        // No rule has an empty name, so only those for every resource bear on it.
        self.allows(config, subject, operation, (kind, ""))
            || [Pattern::Literal, Pattern::Prefixed]
                .into_iter()
                .filter_map(|pattern| self.rules.get(&(kind, pattern)))
                .flatten()
                .any(|(name, rules)| {
                    verdicts(rules, subject, operation).any(|permission| permission == Permission::Allow)
                        && self.allows(config, subject, operation, (kind, name))
                })
    }

    fn bearing_on<'a>(&'a self, kind: ResourceKind, name: &'a str) -> impl Iterator<Item = &'a ByPrincipal> {
        let literal = self.rules.get(&(kind, Pattern::Literal)).into_iter();
        let literal =
            literal.flat_map(move |by_name| [name, ANY].into_iter().filter_map(|name| by_name.get(name)));
        literal.chain(
            self.rules
                .get(&(kind, Pattern::Prefixed))
                .into_iter()
                .flat_map(move |by_name| prefixes(by_name, name)),
        )
    }
}

fn verdicts<'a>(
    rules: &'a ByPrincipal,
    subject: Subject<'a>,
    operation: Operation,
) -> impl Iterator<Item = Permission> + 'a {
    let own =
        [subject.principal, ANY_USER].into_iter().filter_map(|principal| rules.get(principal)).flatten();
    own.filter(move |acl| acl.covers_operation(operation) && acl.covers_host(subject.address))
        .map(|acl| acl.permission)
}

/// Walks down from `name`. A key that is no prefix of it still rules out all that are longer than what the two share.
fn prefixes<'a>(by_name: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a ByPrincipal> {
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
