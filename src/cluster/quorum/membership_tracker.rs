//! What the driver remembers for membership decisions: who was heard from when, and who asks to join.

use std::collections::BTreeMap;
use std::time::Duration;

use super::applied_state::DiskId;
use super::transport::MembershipRequest;
use crate::runtime::io::Instant;

const FIRST_WARNING_DELAY: Duration = Duration::from_secs(2);

pub struct MembershipTracker {
    /// The last time at which this node was not the leader. Only a leader hears from every member, so earlier
    /// silence does not count.
    pub leading_since: Instant,
    pub last_heard: BTreeMap<DiskId, Instant>,
    pub requests: BTreeMap<DiskId, (Instant, MembershipRequest)>,
    pub next_request: Instant,
    pub next_warning: Instant,
    pub next_full_disk_transfer: Instant,
}

impl MembershipTracker {
    pub fn new(now: Instant) -> Self {
        let (last_heard, requests) = Default::default();
        Self {
            leading_since: now,
            last_heard,
            requests,
            next_request: now,
            next_warning: now + FIRST_WARNING_DELAY,
            next_full_disk_transfer: now,
        }
    }
}
