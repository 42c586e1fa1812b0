//! A group's membership under either protocol. A group changes its kind while it runs: the first member of the
//! consumer protocol makes it a consumer group, and it is classic again once only classic members are left.
//!
//! A conversion stores the new group before it deletes the old. If a load finds both, the classic one counts.

use std::collections::BTreeSet;
use std::time::Instant;

use super::classic::{
    ClassicGroup, JoinError, JoinRequest, JoinResponse, MemberRef, ResponseSender, SyncRequest, SyncResponse,
};
use super::consumer::{ConsumerGroup, Environment};
use super::{consumer_protocol, records};
use crate::cluster::metadata::Image;
use crate::config::GroupConfig;
use crate::coordinator::state_machine::{StateRecord, Step};
use crate::protocol::types::{Error, ErrorCode, TopicName};

pub(super) enum Membership {
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

impl Default for Membership {
    fn default() -> Self {
        Self::Classic(Box::default())
    }
}

/// Calls a method that both kinds of group have.
macro_rules! either {
    ($membership:expr, $group:ident => $call:expr) => {
        match $membership {
            Membership::Classic($group) => $call,
            Membership::Consumer($group) => $call,
        }
    };
}

impl Membership {
    pub fn as_classic(&self) -> Option<&ClassicGroup> {
        if let Self::Classic(group) = self { Some(group) } else { None }
    }

    pub fn as_consumer(&self) -> Option<&ConsumerGroup> {
        if let Self::Consumer(group) = self { Some(group) } else { None }
    }

    /// As ListGroups gives it.
    pub fn type_name(&self) -> &'static str {
        self.as_classic().map_or("consumer", |_| "classic")
    }

    pub fn protocol_type(&self) -> &str {
        self.as_classic().map_or(consumer_protocol::CONSUMER, ClassicGroup::protocol_type)
    }

    pub fn state_name(&self) -> &'static str {
        either!(self, group => group.state_name())
    }

    pub fn client_ids(&self) -> Vec<&str> {
        either!(self, group => group.client_ids().collect())
    }

    pub fn is_empty(&self) -> bool {
        either!(self, group => group.is_empty())
    }

    /// Whether the group has neither members nor pending members.
    pub fn has_no_members(&self) -> bool {
        self.as_classic().map_or(self.is_empty(), ClassicGroup::has_no_members)
    }

    /// Whether the group has no members, no pending members and no record in the log.
    pub fn is_unused(&self) -> bool {
        self.as_classic().is_some_and(ClassicGroup::is_unused)
    }

    /// Whether its subscriptions are in flux.
    pub fn is_rebalancing(&self) -> bool {
        self.as_classic().is_some_and(ClassicGroup::is_rebalancing)
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        either!(self, group => group.empty_since_ms())
    }

    pub fn size_bytes(&self) -> usize {
        either!(self, group => group.size_bytes())
    }

    /// The topics that members subscribe to, or `None` if a subscription cannot be decoded.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<TopicName>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics()),
        }
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        either!(self, group => group.next_timeout())
    }

    pub fn handle_timeout(&mut self, env: &Environment<'_>, step: &Step<'_>) {
        match self {
            Self::Classic(group) => group.handle_timeout(step),
            Self::Consumer(group) => group.handle_timeout(env),
        }
    }

    pub fn growth_by_join(&self, join: &JoinRequest, image: &Image) -> usize {
        match self {
            Self::Consumer(group) if !group.is_empty() => group.growth_by_classic_join(join, image),
            Self::Consumer(_) => ClassicGroup::default().growth_by_join(join),
            Self::Classic(group) => group.growth_by_join(join),
        }
    }

    pub fn join(
        &mut self,
        id: &str,
        join: JoinRequest,
        waiter: ResponseSender<JoinResponse, JoinError>,
        config: &GroupConfig,
        env: &Environment<'_>,
        step: &mut Step<'_>,
    ) {
        if let Self::Consumer(group) = self
            && group.is_empty()
        {
            let classic = ClassicGroup::empty_since(consumer_protocol::CONSUMER, group.empty_since_ms());
            self.downgrade(id, classic, step);
        }
        match self {
            Self::Classic(group) => group.join(join, waiter, config, step),
            Self::Consumer(group) => drop(waiter.send(group.classic_join(&join, env))),
        }
    }

    pub fn sync(
        &mut self,
        request: SyncRequest,
        waiter: ResponseSender<SyncResponse>,
        env: &Environment<'_>,
        step: &Step<'_>,
    ) {
        match self {
            Self::Classic(group) => group.sync(request, waiter, step),
            Self::Consumer(group) => drop(waiter.send(group.classic_sync(&request, env))),
        }
    }

    pub fn leave(
        &mut self,
        leaving: &[MemberRef],
        env: &Environment<'_>,
        step: &Step<'_>,
    ) -> Vec<Result<(), ErrorCode>> {
        match self {
            Self::Classic(group) => group.leave(leaving, step),
            Self::Consumer(group) => leaving.iter().map(|member| group.classic_leave(member, env)).collect(),
        }
    }

    /// Converts a classic group first.
    pub fn upgrade(
        &mut self,
        id: &str,
        env: &Environment<'_>,
        step: &mut Step<'_>,
    ) -> Result<&mut ConsumerGroup, Error> {
        if let Self::Classic(classic) = self {
            let mut group = ConsumerGroup::from_classic(id, classic, env)?;
            if !classic.is_empty() {
                tracing::info!("group {id:?} now uses the consumer protocol");
            }
            classic.fail_waiting_requests();
            let mut all = group.take_records();
            all.extend(classic.has_record().then(|| records::membership(id, None)));
            step.outbox.push_in_order(step.wall_ms, &all);
            *self = Self::Consumer(Box::new(group));
        }
        let Self::Consumer(group) = self else { unreachable!("it has just been converted") };
        Ok(group)
    }

    /// Stores the last change, and makes the group classic again if it is ready for that.
    pub fn store(&mut self, id: &str, env: &Environment<'_>, step: &mut Step<'_>) {
        let all = match self {
            Self::Classic(group) => Vec::from_iter(classic_record(id, group)),
            Self::Consumer(group) => match group.to_classic(env, step) {
                None => group.take_records(),
                Some(classic) => {
                    tracing::info!("group {id:?} now uses the classic protocol");
                    return self.downgrade(id, classic, step);
                }
            },
        };
        step.outbox.push_in_order(step.wall_ms, &all);
    }

    fn downgrade(&mut self, id: &str, mut classic: ClassicGroup, step: &mut Step<'_>) {
        let record = classic_record(id, &mut classic);
        let tombstones = std::mem::replace(self, Self::Classic(Box::new(classic))).into_tombstones(id);
        step.outbox.push_in_order(step.wall_ms, &Vec::from_iter(record.into_iter().chain(tombstones)));
    }

    pub fn into_tombstones(self, id: &str) -> Vec<StateRecord> {
        match self {
            Self::Classic(group) => Vec::from_iter(group.has_record().then(|| records::membership(id, None))),
            Self::Consumer(mut group) => group.take_records_and_tombstones(),
        }
    }
}

fn classic_record(id: &str, group: &mut ClassicGroup) -> Option<StateRecord> {
    group.take_record().map(|value| records::membership(id, Some(value)))
}
