//! The part of a ShareFetch or ShareAcknowledge request that runs on the shard that owns the partitions.

use std::rc::Rc;
use std::sync::Arc;

use super::acquisition::{Acquisition, AcquisitionLimits};
use super::leader::{Commit, ShareLeader};
use crate::coordinator::runtime::Coordinators;
use crate::coordinator::share::{Acknowledgement, Holder};
use crate::protocol::types::{Error, ErrorCode, PartitionKey};
use crate::runtime::metrics::Counter;

pub struct ShareRequest {
    pub group: Arc<str>,
    pub holder: Holder,
    pub partitions: Vec<ShareWork>,
}

pub struct ShareWork {
    pub key: PartitionKey,
    pub acknowledgements: Vec<Acknowledgement>,
    pub is_fetched: bool,
    /// Whether the session has just added the partition.
    pub is_new: bool,
}

/// A partition without acknowledgements, records or an error has none.
pub struct ShareOutcome {
    pub key: PartitionKey,
    /// `Ok` also if there were no acknowledgements.
    pub acknowledged: Result<(), Error>,
    pub acquired: Result<Acquisition, ErrorCode>,
    /// Neither of them may be reported before this completes.
    pub commit: Option<Commit>,
}

impl Coordinators {
    /// A partition's acknowledgements and its new locks go into one update.
    pub async fn serve_share_request(
        self: Rc<Self>,
        ShareRequest { group, holder, partitions }: ShareRequest,
        mut limits: Option<AcquisitionLimits>,
    ) -> (Vec<ShareOutcome>, Option<AcquisitionLimits>) {
        let (mut outcomes, mut pacer) = (Vec::new(), self.shard.io.pacer());
        for work in partitions {
            outcomes.extend(match self.share_leader(&group, work.key) {
                Ok(leader) => leader.serve(holder, work, limits.as_mut()).await,
                Err(code) => Some(ShareOutcome {
                    key: work.key,
                    acknowledged: Err(Error::new(code, "this broker cannot serve the partition now")),
                    acquired: Err(code),
                    commit: None,
                }),
            });
            pacer.pace().await;
        }
        (outcomes, limits)
    }

    pub fn end_share_session(&self, group: &Arc<str>, holder: Holder, keys: Vec<PartitionKey>) {
        for leader in keys
            .into_iter()
            .filter_map(|key| self.running_share_leader(group, key))
            .filter(|it| it.is_loaded())
        {
            let outcomes = leader.step(|share, time| share.end_session(holder, time));
            leader.count(&outcomes, Counter::ShareReleases);
            if outcomes.released > 0 {
                leader.flush();
            }
        }
    }

    /// Takes back records that could not be sent.
    pub fn revoke_acquisition(&self, group: &Arc<str>, key: PartitionKey, acquisition: Acquisition) {
        if let Some(leader) =
            self.running_share_leader(group, key).filter(|it| it.serial == acquisition.serial)
        {
            leader.step(|share, _| acquisition.locks.iter().for_each(|&lock| share.revoke(lock)));
            leader.flush();
        }
    }
}

impl ShareLeader {
    fn is_loaded(&self) -> bool {
        self.state.borrow().is_some()
    }

    async fn serve(
        &self,
        holder: Holder,
        work: ShareWork,
        limits: Option<&mut AcquisitionLimits>,
    ) -> Option<ShareOutcome> {
        let has_acknowledgements = !work.acknowledgements.is_empty();
        let acknowledged =
            if has_acknowledgements { self.acknowledge(holder, &work.acknowledgements) } else { Ok(()) };
        let acquired = match (limits.filter(|_| work.is_fetched), self.refusal.get()) {
            (None, _) => Ok(Acquisition::default()),
            (Some(_), Some(code)) => Err(code),
            (Some(limits), None) => {
                if self.is_loaded() && self.inspect(|share| share.has_inherited(holder)) {
                    self.count(
                        &self.step(|share, time| share.release_inherited(holder, time)),
                        Counter::ShareReleases,
                    );
                }
                self.acquire(holder, limits).await.map_err(|error| match error.code() {
                    // Java's consumer throws on most other codes.
                    code @ ErrorCode::KafkaStorageError => code,
                    _ => ErrorCode::NotLeaderOrFollower,
                })
            }
        };
        let has_records = acquired.as_ref().is_ok_and(|it| !it.ranges.is_empty());
        let commit = (has_records || has_acknowledgements && acknowledged.is_ok()).then(|| self.commit());
        // A new reader may follow a reset, which the coordinator's response would reveal.
        if commit.is_some() || work.is_new {
            self.flush();
        }
        #[cfg(test)]
        let commit = commit.filter(|_| {
            self.partition.planted_bug.get() != Some(crate::protocol::types::PlantedBug::AnswerWorkersEarly)
        });
        let must_report = has_acknowledgements || has_records || acquired.is_err();
        must_report.then_some(ShareOutcome { key: work.key, acknowledged, acquired, commit })
    }

    fn acknowledge(&self, holder: Holder, all: &[Acknowledgement]) -> Result<(), Error> {
        if !self.is_loaded() {
            return Err(Error::new(
                ErrorCode::NotLeaderOrFollower,
                "this broker has not loaded the group's state yet",
            ));
        }
        let outcomes = self.step(|share, time| share.acknowledge(holder, all, time))?;
        self.count(&outcomes, Counter::ShareReleases);
        Ok(())
    }
}
