//! Authorization: which ACL operation each request needs, and the one place that checks it. The rules are
//! Kafka's.

use std::sync::Arc;

use kafka_protocol::messages::ApiKey;

use crate::api::ConnectionContext;
use crate::coordinator::group::TopicViewer;
use crate::protocol::types::ErrorCode;
use crate::registry::Principal;
use crate::runtime::metrics::Counter;
use crate::security::Operation::{self, *};
use crate::security::ResourceKind::{self, Cluster, Group, Topic, TransactionalId};
use crate::security::{AclSubject, Acls, CLUSTER_NAME, WireCode};
use crate::shard::{Route, TopicRef};

/// The operation that a client must be allowed on each kind of resource that the request names.
fn required_operations(api: ApiKey) -> Option<&'static [(ResourceKind, Operation)]> {
    use ApiKey as Api;
    Some(match api {
        // These reveal only what every client needs in order to connect.
        Api::ApiVersions | Api::SaslHandshake | Api::SaslAuthenticate | Api::DescribeCluster => &[],
        Api::Produce | Api::AddPartitionsToTxn => &[(Topic, Write), (TransactionalId, Write)],
        Api::Fetch | Api::DescribeProducers => &[(Topic, Read)],
        Api::Metadata | Api::DescribeTopicPartitions | Api::ListOffsets | Api::OffsetForLeaderEpoch => {
            &[(Topic, Describe)]
        }
        Api::CreateTopics => &[(Topic, Create), (Cluster, Create)],
        Api::CreatePartitions => &[(Topic, Alter)],
        Api::DeleteTopics | Api::DeleteRecords => &[(Topic, Delete)],
        Api::DescribeConfigs => {
            &[(Topic, DescribeConfigs), (Group, DescribeConfigs), (Cluster, DescribeConfigs)]
        }
        Api::AlterConfigs | Api::IncrementalAlterConfigs => {
            &[(Topic, AlterConfigs), (Group, AlterConfigs), (Cluster, AlterConfigs)]
        }
        Api::FindCoordinator => &[(Group, Describe), (TransactionalId, Describe)],
        Api::JoinGroup | Api::SyncGroup | Api::Heartbeat | Api::LeaveGroup => &[(Group, Read)],
        Api::OffsetCommit | Api::ShareFetch | Api::ShareAcknowledge | Api::AlterShareGroupOffsets => {
            &[(Group, Read), (Topic, Read)]
        }
        Api::ConsumerGroupHeartbeat | Api::ShareGroupHeartbeat => &[(Group, Read), (Topic, Describe)],
        Api::OffsetFetch
        | Api::ConsumerGroupDescribe
        | Api::ShareGroupDescribe
        | Api::DescribeShareGroupOffsets => &[(Group, Describe), (Topic, Describe)],
        Api::OffsetDelete | Api::DeleteShareGroupOffsets => &[(Group, Delete), (Topic, Read)],
        Api::ListGroups => &[(Group, Describe), (Cluster, Describe)],
        Api::DescribeGroups => &[(Group, Describe)],
        Api::DeleteGroups => &[(Group, Delete)],
        Api::InitProducerId => &[(TransactionalId, Write), (Cluster, IdempotentWrite)],
        Api::AddOffsetsToTxn => &[(TransactionalId, Write), (Group, Read)],
        Api::TxnOffsetCommit => &[(TransactionalId, Write), (Group, Read), (Topic, Read)],
        Api::EndTxn => &[(TransactionalId, Write)],
        Api::DescribeTransactions => &[(TransactionalId, Describe), (Topic, Describe)],
        Api::ListTransactions => &[(TransactionalId, Describe)],
        Api::DescribeAcls
        | Api::DescribeLogDirs
        | Api::DescribeQuorum
        | Api::DescribeUserScramCredentials
        | Api::ListPartitionReassignments => &[(Cluster, Describe)],
        Api::AddRaftVoter
        | Api::AlterPartitionReassignments
        | Api::AlterReplicaLogDirs
        | Api::AlterUserScramCredentials
        | Api::CreateAcls
        | Api::DeleteAcls
        | Api::ElectLeaders
        | Api::RemoveRaftVoter
        | Api::UpdateFeatures
        | Api::WriteTxnMarkers => &[(Cluster, Alter)],
        Api::DescribeClientQuotas | Api::ListConfigResources => &[(Cluster, DescribeConfigs)],
        Api::AlterClientQuotas => &[(Cluster, AlterConfigs)],
        _ => return None,
    })
}

/// The resource that a request wants access to.
#[derive(Clone, Copy)]
pub enum AclResource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> AclResource<'a> {
    fn resource(self) -> (ResourceKind, &'a str) {
        match self {
            Self::Cluster => (Cluster, CLUSTER_NAME),
            Self::Topic(name) => (Topic, name),
            Self::Group(name) => (Group, name),
            Self::TransactionalId(name) => (TransactionalId, name),
        }
    }

    fn denial_code(self) -> ErrorCode {
        match self {
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
            Self::Topic(_) => ErrorCode::TopicAuthorizationFailed,
            Self::Group(_) => ErrorCode::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ErrorCode::TransactionalIdAuthorizationFailed,
        }
    }
}

impl ConnectionContext {
    /// Checks the client's access to `target`, and logs and counts a denial.
    pub fn authorize(&self, api: ApiKey, target: AclResource) -> Result<(), ErrorCode> {
        if self.is_authorized(api, target) {
            return Ok(());
        }
        let (count, (kind, name)) =
            (self.shard.io.metrics().count_for_log(Counter::Denials), target.resource());
        let (principal, address) = (self.client.principal.borrow(), self.client.address);
        let denial = format_args!(
            "denied {api:?} on {kind:?} {name:?} to {:?} at {address}",
            principal.as_deref().unwrap_or_default()
        );
        match count {
            Some(count) => tracing::info!("{denial} ({count} denials so far)"),
            None => tracing::debug!("{denial}"),
        }
        Err(target.denial_code())
    }

    /// Like [`Self::authorize`], but logs no denial. For checks that only filter a response.
    pub fn is_authorized(&self, api: ApiKey, target: AclResource) -> bool {
        self.check_acls(|acls, subject| {
            let rule = required_operations(api)
                .unwrap_or_default()
                .iter()
                .find(|(kind, _)| *kind == target.resource().0);
            rule.is_some_and(|&(_, operation)| {
                acls.allows(&self.shard.config.authorizer, subject, operation, target.resource())
            })
        })
    }

    /// Looks up a topic's route. Only an authorized client learns whether the topic exists.
    pub fn authorized_route(&self, api: ApiKey, topic: &TopicRef) -> Result<Arc<Route>, ErrorCode> {
        let route = self.shard.router.borrow().route(topic);
        match (topic, &route) {
            (TopicRef::Name(name), _) => self.authorize(api, AclResource::Topic(name))?,
            (TopicRef::Id(_), Ok(route)) => self.authorize(api, AclResource::Topic(&route.topic.name))?,
            (TopicRef::Id(_), Err(_)) => {}
        }
        route
    }

    pub fn authorize_topic_creation(&self, topic: &str) -> Result<(), ErrorCode> {
        match self.is_authorized(ApiKey::CreateTopics, AclResource::Cluster) {
            true => Ok(()),
            false => self.authorize(ApiKey::CreateTopics, AclResource::Topic(topic)),
        }
    }

    /// Any client that may write to at least one topic may get a producer id.
    pub fn authorize_idempotent_write(&self) -> Result<(), ErrorCode> {
        match self.check_acls(|acls, subject| {
            acls.allows_any_resource(&self.shard.config.authorizer, subject, Write, Topic)
        }) {
            true => Ok(()),
            false => self.authorize(ApiKey::InitProducerId, AclResource::Cluster),
        }
    }

    /// The protocol's `authorized_operations`: one bit for each allowed operation.
    pub fn authorized_operations(&self, target: AclResource) -> i32 {
        let (config, resource) = (&self.shard.config.authorizer, target.resource());
        let is_allowed =
            |operation| self.check_acls(|acls, subject| acls.allows(config, subject, operation, resource));
        let allowed = resource
            .0
            .operations()
            .iter()
            .filter(|&&operation| is_allowed(operation) && is_allowed(Describe));
        allowed.map(|operation| 1 << operation.code()).sum()
    }

    /// The client's right to describe topics, for a coordinator to apply to the topics and ACLs of later times.
    pub fn topic_viewer(&self) -> TopicViewer {
        if self.is_unrestricted() {
            return TopicViewer::default();
        }
        let (config, address) = (self.shard.config.clone(), self.client.address);
        let principal = self.client.principal.borrow().as_deref().map(str::to_owned);
        let legacy_principal = self.client.legacy_principal.as_deref().map(str::to_owned);
        TopicViewer::limited_to(move |policy, topic| {
            principal.as_deref().is_some_and(|principal| {
                let subject =
                    AclSubject { principal, legacy_principal: legacy_principal.as_deref(), address };
                policy.acls.allows(&config.authorizer, subject, Describe, (Topic, topic))
            })
        })
    }

    /// Whom the registry applies ACLs to. `None` if they do not apply to this client.
    pub fn registry_principal(&self) -> Option<Principal> {
        let (config, address) = (&self.shard.config.authorizer, self.client.address);
        let (name, legacy_name) = (
            self.client.principal.borrow().clone().unwrap_or_default(),
            self.client.legacy_principal.clone(),
        );
        let subject = AclSubject { principal: &name, legacy_principal: legacy_name.as_deref(), address };
        let is_restricted = !self.is_unrestricted() && !subject.is_super_user(config);
        is_restricted.then_some(Principal {
            name,
            legacy_name,
            address,
            is_allowed_without_acl: config.allows_without_acl,
        })
    }

    fn is_unrestricted(&self) -> bool {
        self.client.is_in_process || !self.shard.config.authorizer.is_enabled
    }

    fn check_acls(&self, check: impl FnOnce(&Acls, AclSubject) -> bool) -> bool {
        if self.is_unrestricted() {
            return true;
        }
        let (principal, router) = (self.client.principal.borrow(), self.shard.router.borrow());
        let (legacy_principal, address) = (self.client.legacy_principal.as_deref(), self.client.address);
        let subject =
            principal.as_deref().map(|principal| AclSubject { principal, legacy_principal, address });
        subject.is_some_and(|subject| check(&router.image().policy().acls, subject))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_served_request_has_an_authorization_rule() {
        for api in crate::protocol::wire::APIS {
            assert!(super::required_operations(api.key).is_some(), "{:?}", api.key);
        }
    }
}
