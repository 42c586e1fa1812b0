//! The audit log of who changed what. Every change that a client asks of the controller passes through here.

use std::fmt::Display;

use crate::api::ConnectionContext;
use crate::cluster::controller::{ControllerError, ControllerRequest, ControllerResponse};
use crate::cluster::metadata::{Image, PolicyChange};
use crate::config::{REASSIGNMENT_RATE, TopicOverrides, has_no_effect};
use crate::protocol::types::{ErrorCode, NodeId, PartitionKey, TopicId};
use crate::security::quota::{CONNECTION_RATE_KEY, EntityPart};

impl ConnectionContext {
    pub(in crate::api) async fn submit_to_controller(
        &self,
        request: ControllerRequest,
    ) -> Result<ControllerResponse, ControllerError> {
        let changes = describe(&request, self.shard.router.borrow().image());
        let outcome = self.shard.control.submit(request).await;
        let (uncertainty, each) = match &outcome {
            Ok(ControllerResponse::PerPartition(each)) => ("", &each[..]),
            Ok(_) => ("", &[][..]),
            Err(refused) if refused.code() == ErrorCode::RequestTimedOut => ("may have ", &[][..]),
            Err(_) => return outcome,
        };
        let mut pacer = self.shard.io.pacer();
        for (_, change) in
            changes.iter().enumerate().filter(|(at, _)| each.get(*at).is_none_or(Result::is_ok))
        {
            self.log_change(format_args!("{uncertainty}{change}"));
            pacer.pace().await;
        }
        outcome
    }

    pub(in crate::api) fn log_change(&self, change: impl Display) {
        match self.client.principal.borrow().as_deref().filter(|_| !self.client.is_in_process) {
            Some(principal) => tracing::info!("{principal:?} at {} {change}", self.client.address),
            None => tracing::info!("this process {change}"),
        }
    }
}

/// One log line for each change. Text that the client supplied is quoted.
fn describe(request: &ControllerRequest, image: &Image) -> Vec<String> {
    let topic = |id: &TopicId| {
        image.topic_by_id(*id).map_or_else(|| id.0.to_string(), |topic| topic.name.to_string())
    };
    let partition = |key: &PartitionKey| format!("{}-{}", topic(&key.topic), key.index);
    match request {
        ControllerRequest::CreateTopic { name, placement, settings, validate_only: false, .. } => {
            let (partitions, replicas) = placement.partitions_and_replicas();
            vec![format!(
                "created topic {name} with {partitions} partitions, {replicas} replica(s) and {settings:?}"
            )]
        }
        ControllerRequest::CreatePartitions { id, count, validate_only: false, .. } => {
            vec![format!("raised topic {} to {count} partitions", topic(id))]
        }
        ControllerRequest::ConfigureTopic { id, expected, settings } => {
            let subject = format!("topic {}", topic(id));
            changed_keys(expected, settings)
                .map(|key| describe_setting(key, settings.get(key), &subject))
                .collect()
        }
        ControllerRequest::DeleteTopic { id } => vec![format!("deleted topic {}", topic(id))],
        ControllerRequest::ElectLeaders { unclean, keys } => {
            let kind = if *unclean { "an unclean" } else { "the preferred" };
            keys.iter().map(|key| format!("elected {kind} leader of {}", partition(key))).collect()
        }
        ControllerRequest::Reassign(targets) => {
            let line = |(key, target): &(_, Option<Vec<NodeId>>)| match target {
                Some(nodes) => format!(
                    "started to reassign {} to {:?}",
                    partition(key),
                    nodes.iter().map(|node| node.0).collect::<Vec<_>>()
                ),
                None => format!("cancelled the reassignment of {}", partition(key)),
            };
            targets.iter().map(line).collect()
        }
        ControllerRequest::SetMoveRate(rate) => {
            vec![describe_setting(REASSIGNMENT_RATE, rate.map(|rate| rate.to_string()).as_ref(), "all nodes")]
        }
        ControllerRequest::AddVoter(node) => vec![format!("added voter {node}")],
        ControllerRequest::RemoveVoter(node) => vec![format!("removed voter {node}")],
        ControllerRequest::ChangePolicy(changes) => changes.iter().map(describe_change).collect(),
        _ => Vec::new(),
    }
}

fn describe_change(change: &PolicyChange) -> String {
    match change {
        PolicyChange::Credential { user, hash, credential } => {
            let verb = if credential.is_some() { "set" } else { "deleted" };
            format!("{verb} the {} password of user {user:?}", hash.mechanism().name())
        }
        PolicyChange::Acl { acl, is_present } => format!(
            "{} the ACL {:?} {:?} on {:?} {:?} {:?} to {:?} from {:?}",
            if *is_present { "added" } else { "deleted" },
            acl.permission,
            acl.operation,
            acl.pattern,
            acl.kind,
            acl.name,
            acl.principal,
            acl.host
        ),
        PolicyChange::Quota { entity, quota_type, rate } => {
            let parts =
                [("user", &entity.user), ("client id", &entity.client_id)].map(|(kind, part)| match part {
                    EntityPart::Unspecified => None,
                    EntityPart::Default => Some(format!("the default {kind}")),
                    EntityPart::Named(name) => Some(format!("{kind} {name:?}")),
                });
            let subject = parts.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            describe_setting(
                quota_type.key(),
                rate.map(|it| quota_type.value_of(it).to_string()).as_ref(),
                &subject,
            )
        }
        PolicyChange::ConnectionQuota { address, rate } => {
            let subject = address.map_or("the default address".to_owned(), |it| format!("address {it}"));
            describe_setting(CONNECTION_RATE_KEY, rate.map(|it| it.to_string()).as_ref(), &subject)
        }
        PolicyChange::Setting { node, key, value } => {
            let line = describe_setting(
                key,
                value.as_ref(),
                &node.map_or("all nodes".to_owned(), |node| format!("node {node}")),
            );
            if has_no_effect(key) { format!("{line}, which has no effect here") } else { line }
        }
        PolicyChange::GroupSetting { group, key, value } => {
            describe_setting(key, value.as_ref(), &format!("group {group:?}"))
        }
        PolicyChange::Feature { feature, level } => {
            format!("changed {} to level {}", feature.name(), level.unwrap_or(feature.max_level()))
        }
        PolicyChange::DecoySecret(_) => "created the decoy secret for SCRAM authentication".to_owned(),
    }
}

pub fn changed_keys<'a>(
    before: &'a TopicOverrides,
    after: &'a TopicOverrides,
) -> impl Iterator<Item = &'a String> {
    let changed = after.keys().filter(|key| before.get(*key) != after.get(*key));
    changed.chain(before.keys().filter(|key| !after.contains_key(*key)))
}

fn describe_setting(key: &str, value: Option<&String>, subject: &str) -> String {
    match value {
        Some(value) => format!("changed {key} of {subject} to {value:?}"),
        None => format!("removed {key} of {subject}"),
    }
}
