//! The controller decides which brokers are alive, which replicas lead, and where replicas are placed.
//!
//! Nothing here does I/O or reads a clock. Each call returns commands, which the caller commits as one entry
//! before the next call. Nothing has to be undone if a request fails or its commands are never committed.

mod alter_isr;
mod brokers;
mod draft;
mod elections;
mod feature_levels;
mod log_ends;
mod partition_change;
mod placement;
mod policy;
mod reassignments;
mod request;
mod sessions;
mod topics;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::metadata::{BrokerState, Image, MetadataCommand};
use crate::config::BrokerConfig;
use crate::protocol::types::{NodeId, ProducerId};
use draft::MetadataDraft;
use log_ends::LogEndReports;
use sessions::BrokerSessions;

pub use policy::MAX_POLICY_CHANGES;
pub use request::{
    BrokerRegistration, ControllerError, ControllerRequest, ControllerResponse, IsrChange, ReplicaAssignment,
};

const PRODUCER_ID_BLOCK: i64 = 1000;
/// Leadership returns to the preferred replicas only once no broker has come or gone for this long. librdkafka can lose
/// track of a partition whose leadership goes away and back within a moment.
const REBALANCE_DELAY: Duration = Duration::from_secs(3);

pub struct Controller {
    config: Arc<BrokerConfig>,
    sessions: BrokerSessions,
    announced: feature_levels::AnnouncedLevels,
    /// The brokers that the last tick fenced.
    just_fenced: Vec<NodeId>,
    log_ends: LogEndReports,
    /// The last image that needed no maintenance.
    maintained: Option<Image>,
    /// The last image in which no preferred leader election was possible.
    balanced: Option<Image>,
    balanced_at: Instant,
    brokers_changed_at: Instant,
    #[cfg(test)]
    pub planted_bug: Option<crate::protocol::types::PlantedBug>,
}

impl Controller {
    /// For a node that has just won an election. Every registered broker gets a fresh session.
    pub fn new(config: Arc<BrokerConfig>, image: &Image, now: Instant) -> Self {
        let session_timeout = Duration::from_millis(config.broker_session_timeout_ms);
        Self {
            sessions: BrokerSessions::new(session_timeout, image, now),
            announced: feature_levels::AnnouncedLevels::new(),
            just_fenced: Vec::new(),
            log_ends: LogEndReports::new(session_timeout, image, now),
            maintained: None,
            balanced: None,
            balanced_at: now,
            brokers_changed_at: now,
            config,
            #[cfg(test)]
            planted_bug: None,
        }
    }

    /// Backdates a node's fresh session. This is for the previous controller: its silence caused the
    /// election, so that time counts towards its session timeout.
    pub fn backdate_session(&mut self, node: NodeId, since: Instant) {
        self.sessions.backdate(node, since);
    }

    /// Whether the last tick has fenced the request's sender, which the image may not show yet.
    pub fn is_fencing(&self, request: &ControllerRequest) -> bool {
        request.session().is_some_and(|(node, _)| self.just_fenced.contains(&node))
    }

    pub fn handle(
        &mut self,
        image: &Image,
        request: ControllerRequest,
        now: Instant,
    ) -> Result<(Vec<MetadataCommand>, ControllerResponse), ControllerError> {
        let mut draft = MetadataDraft::new(&self.config, image, &mut self.log_ends);
        let sessions = &mut self.sessions;
        let (mut response, renews_session) = (ControllerResponse::Done, request.session().is_some());
        let dry_run = matches!(
            request,
            ControllerRequest::CreateTopic { validate_only: true, .. }
                | ControllerRequest::CreatePartitions { validate_only: true, .. }
        );
        match request {
            ControllerRequest::Register(registration) => draft.register(registration, sessions, now)?,
            ControllerRequest::Heartbeat { node, incarnation } => {
                draft.heartbeat(node, incarnation, BrokerState::Active, sessions, now)?
            }
            ControllerRequest::DegradedHeartbeat { node, incarnation } => {
                draft.heartbeat(node, incarnation, BrokerState::Degraded, sessions, now)?
            }
            ControllerRequest::ControlledShutdown { node, incarnation } => {
                draft.start_controlled_shutdown(node, incarnation)?
            }
            ControllerRequest::CreateTopic { name, id, placement, settings, .. } => {
                draft.create_topic(name, id, placement, settings)?;
            }
            ControllerRequest::CreatePartitions { id, count, given, .. } => {
                draft.create_partitions(id, count, given)?
            }
            ControllerRequest::ConfigureTopic { id, expected, settings } => {
                draft.configure_topic(id, &expected, settings)?;
            }
            ControllerRequest::DeleteTopic { id } => draft.delete_topic(id)?,
            ControllerRequest::AllocateProducerIds => {
                let first = image.next_producer_id().0;
                let next = first.saturating_add(PRODUCER_ID_BLOCK);
                draft.try_push(MetadataCommand::ReserveProducerIds { next: ProducerId(next) })?;
                response = ControllerResponse::ProducerIds(first..next);
            }
            ControllerRequest::AlterIsr { node, broker_epoch, changes } => {
                response = ControllerResponse::PerPartition(draft.alter_isr(node, broker_epoch, &changes)?);
            }
            ControllerRequest::ReportDamagedReplicas { node, incarnation, keys } => {
                draft.on_replica_damaged(node, incarnation, &keys)?
            }
            ControllerRequest::ReportLogEnds { node, incarnation, ends } => {
                draft.record_log_ends(node, incarnation, &ends)?
            }
            ControllerRequest::ElectLeaders { unclean, keys } => {
                response = ControllerResponse::PerPartition(draft.elect_leaders(unclean, &keys))
            }
            ControllerRequest::Reassign(targets) => {
                response = ControllerResponse::PerPartition(draft.reassign(targets))
            }
            ControllerRequest::SetMoveRate(rate) => draft.set_reassignment_rate(rate)?,
            ControllerRequest::AddVoter(node) => draft.add_voter(node)?,
            ControllerRequest::RemoveVoter(node) => draft.remove_voter(node)?,
            ControllerRequest::ChangePolicy(changes) => draft.change_policy(changes)?,
        }
        #[cfg(test)]
        if self.planted_bug == Some(crate::protocol::types::PlantedBug::LeadWithWipedCopy) {
            draft.edit_all(|it| {
                if it.state.is_lost() && it.state.replicas.len() == 1 {
                    it.state.eligible = it.state.replicas.clone();
                }
            });
        }
        #[cfg(test)]
        if self.planted_bug == Some(crate::protocol::types::PlantedBug::TrustRestartedReplica)
            && draft.log_ends.forget_starts()
        {
            draft.reconcile_all();
        }
        if renews_session {
            draft.raise_feature_level(&self.announced);
        }
        Ok((if dry_run { Vec::new() } else { draft.finish() }, response))
    }

    /// Periodic maintenance: fences brokers, completes reassignments and elects preferred leaders. Call it
    /// often. While the brokers are unchanged, it looks only at topics that have changed.
    pub fn tick(&mut self, image: &Image, now: Instant) -> Vec<MetadataCommand> {
        self.just_fenced = self.sessions.expire(image, now);
        let mut draft = MetadataDraft::new(&self.config, image, &mut self.log_ends);
        let needs_maintenance = !self.just_fenced.is_empty()
            || self.maintained.as_ref().map(Image::version) != Some(image.version());
        if needs_maintenance {
            if !self.just_fenced.is_empty()
                || self.maintained.as_ref().is_some_and(|it| it.brokers().ne(image.brokers()))
            {
                self.brokers_changed_at = now;
            }
            draft.fence(&self.just_fenced);
            draft.add_internal_topic_replicas();
            draft.edit_changed(self.maintained.as_ref(), |partition| partition.maybe_complete_reassignment());
            draft.remove_unused_brokers();
        }
        if draft.log_ends.expire_starts(now) {
            draft.reconcile_all();
        }
        let interval = Duration::from_millis(self.config.leader_imbalance_check_ms);
        let due = self.config.auto_leader_rebalance
            && now.duration_since(self.balanced_at) >= interval
            && now.duration_since(self.brokers_changed_at) >= REBALANCE_DELAY;
        if due {
            self.balanced_at = now;
            draft.elect_preferred_leaders(self.balanced.as_ref());
        }
        let commands = draft.finish();
        if needs_maintenance {
            self.log_ends.prune(image);
        }
        if commands.is_empty() {
            self.maintained = Some(image.clone());
            if due {
                self.balanced = Some(image.clone());
            }
        }
        commands
    }
}

#[cfg(test)]
mod tests;
