//! The cluster's decisions: who is alive, who leads, and where replicas go.
//!
//! Nothing here does I/O or reads a clock. Each call gives commands, which the caller commits as one entry
//! before the next call. A refusal, or commands that are never committed, leave nothing to undo.

mod brokers;
mod draft;
mod elections;
mod isr;
mod levels;
mod moves;
mod partition;
mod placement;
mod policy;
mod request;
mod sessions;
mod topics;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::metadata::{BrokerState, Command, Image};
use crate::config::BrokerConfig;
use crate::protocol::types::{NodeId, ProducerId};
use draft::Draft;
use elections::LogEnds;
use sessions::Sessions;

pub use policy::MAX_CHANGES;
pub use request::{IsrChange, Placement, Refused, Registration, Reply, Request};

const PRODUCER_ID_BLOCK: i64 = 1000;

pub struct Controller {
    config: Arc<BrokerConfig>,
    sessions: Sessions,
    announced: levels::Announced,
    /// Those that the last tick fenced.
    silent: Vec<NodeId>,
    log_ends: LogEnds,
    /// The last image that needed no upkeep.
    tidy: Option<Image>,
    /// The last image whose leaders were as preferred as they could be.
    balanced: Option<Image>,
    balanced_at: Instant,
    #[cfg(test)]
    pub planted_bug: Option<crate::protocol::types::PlantedBug>,
}

impl Controller {
    /// For a node that has just won an election. Every broker that is not fenced gets a fresh session.
    pub fn new(config: Arc<BrokerConfig>, image: &Image, now: Instant) -> Self {
        Self {
            sessions: Sessions::new(Duration::from_millis(config.broker_session_timeout_ms), image, now),
            announced: levels::Announced::new(),
            silent: Vec::new(),
            log_ends: LogEnds::default(),
            tidy: None,
            balanced: None,
            balanced_at: now,
            config,
            #[cfg(test)]
            planted_bug: None,
        }
    }

    /// Takes back a fresh session. The previous controller's silence caused the election, and counts.
    pub fn presume_silent_since(&mut self, node: NodeId, since: Instant) {
        self.sessions.backdate(node, since);
    }

    /// Whether the last tick has fenced the request's sender, which the image may not show yet.
    pub fn is_fencing(&self, request: &Request) -> bool {
        request.session().is_some_and(|(node, _)| self.silent.contains(&node))
    }

    pub fn handle(
        &mut self,
        image: &Image,
        request: Request,
        now: Instant,
    ) -> Result<(Vec<Command>, Reply), Refused> {
        let mut draft = Draft::new(&self.config, image, &mut self.log_ends);
        let sessions = &mut self.sessions;
        let (mut reply, is_of_session) = (Reply::Done, request.session().is_some());
        let dry_run = matches!(
            request,
            Request::CreateTopic { validate_only: true, .. } | Request::GrowTopic { validate_only: true, .. }
        );
        match request {
            Request::Register(registration) => draft.register(registration, sessions, now)?,
            Request::Heartbeat { node, incarnation } => {
                draft.heartbeat(node, incarnation, BrokerState::Active, sessions, now)?
            }
            Request::DegradedHeartbeat { node, incarnation } => {
                draft.heartbeat(node, incarnation, BrokerState::Degraded, sessions, now)?
            }
            Request::Stop { node, incarnation } => draft.stop(node, incarnation)?,
            Request::CreateTopic { name, id, placement, settings, .. } => {
                draft.create_topic(name, id, placement, settings)?;
            }
            Request::GrowTopic { id, count, given, .. } => draft.grow_topic(id, count, given)?,
            Request::ConfigureTopic { id, expected, settings } => {
                draft.configure_topic(id, &expected, settings)?;
            }
            Request::DeleteTopic { id } => draft.delete_topic(id)?,
            Request::ProducerIds => {
                let first = image.next_producer_id().0;
                let next = first.saturating_add(PRODUCER_ID_BLOCK);
                draft.try_push(Command::ReserveProducerIds { next: ProducerId(next) })?;
                reply = Reply::ProducerIds(first..next);
            }
            Request::AlterIsr { node, broker_epoch, changes } => {
                reply = Reply::Each(draft.alter_isr(node, broker_epoch, &changes)?);
            }
            Request::Damaged { node, incarnation, keys } => draft.damaged(node, incarnation, &keys)?,
            Request::LogEnds { node, incarnation, ends } => draft.note_log_ends(node, incarnation, &ends)?,
            Request::Elect { unclean, keys } => reply = Reply::Each(draft.elect(unclean, &keys)),
            Request::Reassign(targets) => reply = Reply::Each(draft.reassign(targets)),
            Request::SetMoveRate(rate) => draft.set_move_rate(rate)?,
            Request::AddVoter(node) => draft.add_voter(node)?,
            Request::RemoveVoter(node) => draft.remove_voter(node)?,
            Request::ChangePolicy(changes) => draft.change_policy(changes)?,
        }
        #[cfg(test)]
        if self.planted_bug == Some(crate::protocol::types::PlantedBug::LeadWithWipedCopy) {
            draft.edit_all(|it| {
                if it.state.is_lost() && it.state.replicas.len() == 1 {
                    it.state.eligible = it.state.replicas.clone();
                }
            });
        }
        if is_of_session {
            draft.raise_feature_level(&self.announced);
        }
        Ok((if dry_run { Vec::new() } else { draft.finish() }, reply))
    }

    /// Call it often. While the brokers stay as they are, it looks only at topics that have changed.
    pub fn tick(&mut self, image: &Image, now: Instant) -> Vec<Command> {
        self.silent = self.sessions.expire(image, now);
        let mut draft = Draft::new(&self.config, image, &mut self.log_ends);
        let untidy =
            !self.silent.is_empty() || self.tidy.as_ref().map(Image::version) != Some(image.version());
        if untidy {
            draft.fence(&self.silent);
            draft.grow_internal_topics();
            draft.edit_changed(self.tidy.as_ref(), |partition| partition.finish_move());
            draft.forget_unused_brokers();
        }
        let interval = Duration::from_millis(self.config.leader_imbalance_check_ms);
        let due = self.config.auto_leader_rebalance && now.duration_since(self.balanced_at) >= interval;
        if due {
            self.balanced_at = now;
            draft.prefer_leaders(self.balanced.as_ref());
        }
        let commands = draft.finish();
        if untidy {
            self.log_ends.prune(image);
        }
        if commands.is_empty() {
            self.tidy = Some(image.clone());
            if due {
                self.balanced = Some(image.clone());
            }
        }
        commands
    }
}

#[cfg(test)]
mod tests;
