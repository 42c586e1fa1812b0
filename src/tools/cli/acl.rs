//! `ringlane acl`: add, list and delete ACLs.

use std::net::IpAddr;
use std::process::ExitCode;

use clap::{Subcommand, ValueEnum};
use serde_json::json;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::table::table;
use crate::security::{
    Acl, AclFilter, CLUSTER_NAME, Operation, Pattern, PatternFilter, Permission, ResourceKind,
    SCHEMA_SUBJECT_PREFIX, principal_of, topic_of_schema_subject,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Add an ACL for each of the operations on each of the resources
    Add(AclSelection),
    /// List the matching ACLs; for a resource, this includes the wildcard and prefixed ACLs that apply to it
    List(AclSelection),
    /// Delete the matching ACLs that allow, or with --deny those that deny
    Delete(AclSelection),
}

#[derive(clap::Args)]
struct AclSelection {
    /// The principal: User:NAME or just NAME, or * for everyone
    #[arg(long, value_parser = principal)]
    principal: Option<String>,
    /// The operation to allow or deny; may be repeated
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    operation: Vec<Operation>,
    /// A topic, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// A subject of the schema registry, or * for all; may be repeated
    #[arg(long, value_name = "NAME", value_parser = |name: &str| Ok::<_, String>(format!("{SCHEMA_SUBJECT_PREFIX}{name}")))]
    subject: Vec<String>,
    /// The cluster as a whole
    #[arg(long)]
    cluster: bool,
    /// Treat the resource names as prefixes
    #[arg(long)]
    prefixed: bool,
    /// The client's IP address [default: any]
    #[arg(long, value_name = "IP", value_parser = host)]
    host: Option<String>,
    /// Deny instead of allow; a deny ACL overrides any allow ACL
    #[arg(long)]
    deny: bool,
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args).map(|()| true))
}

fn execute_command(Args { command, options }: Args) -> Result<(), CommandError> {
    let (heading, mut acls) = match command {
        Command::Add(selection) => {
            let acls = selection.acls()?;
            options.connect()?.create_acls(&acls)?;
            ("added", acls)
        }
        Command::List(selection) => {
            let (mut cluster, mut acls) = (options.connect()?, Vec::new());
            for filter in selection.filters(true) {
                acls.extend(cluster.acls(&filter)?);
            }
            ("acls", acls)
        }
        Command::Delete(selection) => {
            if selection.principal.is_none() && selection.resources().is_empty() {
                return Err("specify which ACLs to delete, with --principal or a resource".into());
            }
            match options.connect()?.delete_acls(&selection.filters(false))? {
                none if none.is_empty() => return Err("no ACL matches; see `ringlane acl list`".into()),
                deleted => ("deleted", deleted),
            }
        }
    };
    acls.sort();
    acls.dedup();
    if options.json {
        return print(&json!({ heading: acls }).to_string());
    }
    let rows = acls.into_iter().map(|acl| {
        let (kind, name) =
            match acl.name.strip_prefix(SCHEMA_SUBJECT_PREFIX).filter(|_| acl.kind == ResourceKind::Topic) {
                Some(subject) => {
                    ("subject".to_owned(), if subject.is_empty() { "*" } else { subject }.to_owned())
                }
                None => (value_name(acl.kind), acl.name),
            };
        [
            acl.principal,
            value_name(acl.permission),
            value_name(acl.operation),
            kind,
            name,
            value_name(acl.pattern),
            acl.host,
        ]
    });
    let rules = table(["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"], rows);
    print(&if heading == "acls" { rules } else { format!("{heading}:\n{rules}") })
}

impl AclSelection {
    fn resources(&self) -> Vec<(ResourceKind, Pattern, &str)> {
        let pattern = if self.prefixed { Pattern::Prefixed } else { Pattern::Literal };
        let named = [
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, pattern, &**name)));
        let subjects = self.subject.iter().map(|name| match name.strip_prefix(SCHEMA_SUBJECT_PREFIX) {
            Some("*") => (ResourceKind::Topic, Pattern::Prefixed, SCHEMA_SUBJECT_PREFIX),
            _ => (ResourceKind::Topic, pattern, &**name),
        });
        named
            .chain(subjects)
            .chain(self.cluster.then_some((ResourceKind::Cluster, Pattern::Literal, CLUSTER_NAME)))
            .collect()
    }

    fn permission(&self) -> Permission {
        if self.deny { Permission::Deny } else { Permission::Allow }
    }

    fn acls(&self) -> Result<Vec<Acl>, String> {
        const INCOMPLETE: &str = "an ACL needs --principal, --operation, and one of --topic, --group, \
                                  --transactional-id, --subject and --cluster";
        let principal = self.principal.as_ref().ok_or(INCOMPLETE)?;
        if self.operation.is_empty() || self.resources().is_empty() {
            return Err(INCOMPLETE.to_owned());
        }
        let pairs = self
            .resources()
            .into_iter()
            .flat_map(|resource| self.operation.iter().map(move |&operation| (resource, operation)));
        let acls = pairs.map(|((kind, pattern, name), operation)| {
            if operation != Operation::All && !kind.operations().contains(&operation) {
                return Err(format!(
                    "{} does not apply to a {}; add the ACLs for each resource type separately",
                    value_name(operation),
                    value_name(kind)
                ));
            }
            let host = self.host.clone().unwrap_or("*".to_owned());
            let acl = Acl {
                kind,
                pattern,
                name: name.to_owned(),
                principal: principal.clone(),
                host,
                operation,
                permission: self.permission(),
            };
            acl.check().map(|()| acl)
        });
        acls.collect()
    }

    /// A listing also matches deny ACLs, and the wildcards and prefixes that cover a name. A deletion matches only
    /// exact names.
    fn filters(&self, is_listing: bool) -> Vec<AclFilter> {
        let mut filters = Vec::new();
        let subjects = self.subject.iter().filter(|_| is_listing && !self.prefixed);
        let topics =
            subjects.filter_map(|name| topic_of_schema_subject(name.strip_prefix(SCHEMA_SUBJECT_PREFIX)?));
        let resources = self
            .resources()
            .into_iter()
            .chain(topics.map(|name| (ResourceKind::Topic, Pattern::Literal, name)));
        for resource in or_any(resources.collect()) {
            let pattern = match resource {
                _ if self.prefixed && resource.is_none() => PatternFilter::Only(Pattern::Prefixed),
                Some(_) if is_listing && !self.prefixed => PatternFilter::Match,
                Some((_, pattern, _)) => PatternFilter::Only(pattern),
                None => PatternFilter::Any,
            };
            filters.extend(or_any(self.operation.clone()).into_iter().map(|operation| AclFilter {
                kind: resource.map(|(kind, ..)| kind),
                pattern,
                name: resource.map(|(.., name)| name.to_owned()),
                principal: self.principal.clone(),
                host: self.host.clone(),
                operation,
                permission: Some(self.permission()).filter(|_| self.deny || !is_listing),
            }));
        }
        filters
    }
}

fn or_any<T>(given: Vec<T>) -> Vec<Option<T>> {
    if given.is_empty() { vec![None] } else { given.into_iter().map(Some).collect() }
}

fn value_name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is skipped").get_name().to_owned()
}

fn principal(text: &str) -> Result<String, &'static str> {
    match text.split_once(':') {
        _ if text.is_empty() => Err("expected a user's name"),
        Some((kind, name)) if kind.eq_ignore_ascii_case("user") => Ok(principal_of(name)),
        Some(_) => Ok(text.to_owned()),
        None => Ok(principal_of(text)),
    }
}

/// Rejects host names: an ACL for one would never match, so a deny ACL would protect nothing.
fn host(text: &str) -> Result<String, &'static str> {
    if text == "*" || text.parse::<IpAddr>().is_ok() {
        Ok(text.to_owned())
    } else {
        Err("expected one IP address, or *")
    }
}
