//! Which permission each request needs, and the one place where that is checked. The rules are Kafka's.

use std::sync::Arc;

use kafka_protocol::messages::ApiKey;

use super::Context;
use crate::protocol::types::ErrorCode;
use crate::runtime::metrics::Counter;
use crate::security::Operation::{self, *};
use crate::security::ResourceKind::{self, Cluster, Group, Topic, TransactionalId};
use crate::security::{Acls, CLUSTER_NAME, Coded, Subject};
use crate::shard::{Route, TopicRef};

/// For each kind of resource that a request names, what its client must be allowed to do with it.
fn rule(api: ApiKey) -> Option<&'static [(ResourceKind, Operation)]> {
    use ApiKey as Api;
    Some(match api {
        // They tell nothing but what any client needs in order to begin.
        Api::ApiVersions | Api::SaslHandshake | Api::SaslAuthenticate | Api::DescribeCluster => &[],
        Api::Produce | Api::AddPartitionsToTxn => &[(Topic, Write), (TransactionalId, Write)],
        Api::Fetch | Api::DescribeProducers => &[(Topic, Read)],
        Api::Metadata | Api::ListOffsets | Api::OffsetForLeaderEpoch => &[(Topic, Describe)],
        Api::CreateTopics => &[(Topic, Create), (Cluster, Create)],
        Api::CreatePartitions => &[(Topic, Alter)],
        Api::DeleteTopics | Api::DeleteRecords => &[(Topic, Delete)],
        Api::DescribeConfigs => &[(Topic, DescribeConfigs), (Cluster, DescribeConfigs)],
        Api::AlterConfigs | Api::IncrementalAlterConfigs => &[(Topic, AlterConfigs), (Cluster, AlterConfigs)],
        Api::FindCoordinator => &[(Group, Describe), (TransactionalId, Describe)],
        Api::JoinGroup | Api::SyncGroup | Api::Heartbeat | Api::LeaveGroup => &[(Group, Read)],
        Api::OffsetCommit => &[(Group, Read), (Topic, Read)],
        Api::OffsetFetch => &[(Group, Describe), (Topic, Describe)],
        Api::OffsetDelete => &[(Group, Delete), (Topic, Read)],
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
        | Api::RemoveRaftVoter => &[(Cluster, Alter)],
        Api::DescribeClientQuotas => &[(Cluster, DescribeConfigs)],
        Api::AlterClientQuotas => &[(Cluster, AlterConfigs)],
        _ => return None,
    })
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Target<'a> {
    fn resource(self) -> (ResourceKind, &'a str) {
        match self {
            Self::Cluster => (Cluster, CLUSTER_NAME),
            Self::Topic(name) => (Topic, name),
            Self::Group(name) => (Group, name),
            Self::TransactionalId(name) => (TransactionalId, name),
        }
    }

    fn denial(self) -> ErrorCode {
        match self {
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
            Self::Topic(_) => ErrorCode::TopicAuthorizationFailed,
            Self::Group(_) => ErrorCode::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ErrorCode::TransactionalIdAuthorizationFailed,
        }
    }
}

impl Context {
    pub fn permit(&self, api: ApiKey, target: Target) -> Result<(), ErrorCode> {
        if self.may(api, target) {
            return Ok(());
        }
        let (count, (kind, name)) =
            (self.shard.io.metrics().count_for_log(Counter::Denials), target.resource());
        let (principal, address) = (self.caller.principal.borrow(), self.caller.address);
        let denial = format_args!(
            "denied {api:?} on {kind:?} {name:?} to {:?} at {address}",
            principal.as_deref().unwrap_or_default()
        );
        match count {
            Some(count) => tracing::info!("{denial} ({count} denials so far)"),
            None => tracing::debug!("{denial}"),
        }
        Err(target.denial())
    }

    /// Like [`Self::permit`], where a no only leaves something out of the reply.
    pub fn may(&self, api: ApiKey, target: Target) -> bool {
        self.decide(|acls, subject| {
            let rule = rule(api).unwrap_or_default().iter().find(|(kind, _)| *kind == target.resource().0);
            rule.is_some_and(|&(_, operation)| {
                acls.allows(&self.shard.config.authorizer, subject, operation, target.resource())
            })
        })
    }

    /// Whether a topic exists is told only to those who may use it.
    pub fn route(&self, api: ApiKey, topic: &TopicRef) -> Result<Arc<Route>, ErrorCode> {
        let route = self.shard.router.borrow().route(topic);
        match (topic, &route) {
            (TopicRef::Name(name), _) => self.permit(api, Target::Topic(name))?,
            (TopicRef::Id(_), Ok(route)) => self.permit(api, Target::Topic(&route.topic.name))?,
            (TopicRef::Id(_), Err(_)) => {}
        }
        route
    }

    pub fn permit_creating(&self, topic: &str) -> Result<(), ErrorCode> {
        match self.may(ApiKey::CreateTopics, Target::Cluster) {
            true => Ok(()),
            false => self.permit(ApiKey::CreateTopics, Target::Topic(topic)),
        }
    }

    /// A producer id is for anyone who may write to some topic.
    pub fn permit_idempotence(&self) -> Result<(), ErrorCode> {
        match self
            .decide(|acls, subject| acls.allows_some(&self.shard.config.authorizer, subject, Write, Topic))
        {
            true => Ok(()),
            false => self.permit(ApiKey::InitProducerId, Target::Cluster),
        }
    }

    /// The protocol's `authorized_operations`: a bit for each.
    pub fn operations_on(&self, target: Target) -> i32 {
        let (config, resource) = (&self.shard.config.authorizer, target.resource());
        let is_allowed =
            |operation| self.decide(|acls, subject| acls.allows(config, subject, operation, resource));
        let allowed = resource
            .0
            .operations()
            .iter()
            .filter(|&&operation| is_allowed(operation) && is_allowed(Describe));
        allowed.map(|operation| 1 << operation.code()).sum()
    }

    fn decide(&self, question: impl FnOnce(&Acls, Subject) -> bool) -> bool {
        if self.caller.is_in_process || !self.shard.config.authorizer.is_on {
            return true;
        }
        let (principal, router) = (self.caller.principal.borrow(), self.shard.router.borrow());
        let (former_principal, address) = (self.caller.former_principal.as_deref(), self.caller.address);
        let subject = principal.as_deref().map(|principal| Subject { principal, former_principal, address });
        subject.is_some_and(|subject| question(&router.image().policy().acls, subject))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_served_request_has_a_rule() {
        for api in crate::protocol::wire::APIS {
            assert!(super::rule(api.key).is_some(), "{:?}", api.key);
        }
    }
}
