//! Copies rejected and exhausted records to their group's dead-letter topic (KIP-1191).
//!
//! A record is finished only once its copy is committed. A failure in between writes the copy again.

use std::time::Duration;

use super::acquisition::{DOWNLOAD_POLL, batches_of};
use super::leader::ShareLeader;
use super::messages::ShareRpc;
use crate::config::{ACCEPTS_DEAD_LETTERS, DeadLetterSettings};
use crate::coordinator::share::{DeadLetterBatch, DeadLetterFormat, DeadLetters};
use crate::protocol::types::{Error, ErrorCode, Offset, PartitionKey};
use crate::replication::partition::PartitionError;
use crate::runtime::metrics::Counter;
use crate::shard::TopicRef;
use crate::storage::log::{IsolationLevel, ReadLimits, ReadPattern};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(20);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(2);
const READ: ReadLimits =
    ReadLimits { max_bytes: 128 << 10, pattern: ReadPattern::Scattered, ..ReadLimits::STEP };

impl ShareLeader {
    pub(super) async fn write_dead_letters(&self) {
        loop {
            self.changed.until(|| self.inspect(|share| share.counts().dead_letters > 0)).await;
            let (mut problem, started) = (None, self.io().now());
            let problem = Box::pin(self.write_pending_dead_letters(&mut problem)).await.err().or(problem);
            let has_failed = problem.is_some();
            self.dead_letter_problem
                .replace(problem.map(|it| format!("dead letters are waiting, since {it}")));
            self.flush();
            if has_failed {
                // Many records that cannot be copied must not keep the shard busy.
                self.io().sleep((10 * (self.io().now() - started)).clamp(RETRY_AFTER, MAX_RETRY_AFTER)).await;
                if self.inspect(|share| share.counts().dead_letters == 0) {
                    self.dead_letter_problem.take();
                }
            }
        }
    }

    /// A record that cannot be copied goes into `problem`, and does not hold up the others.
    async fn write_pending_dead_letters(&self, problem: &mut Option<String>) -> Result<(), String> {
        let mut from = 0;
        loop {
            let letters = self.inspect(|share| share.dead_letters(from));
            let Some(end) = letters.last().map(|last| last.offsets.end) else { return Ok(()) };
            // Otherwise a record could be in the dead-letter topic, and yet be delivered again after a failover.
            let commit = self.commit();
            self.flush();
            commit.await.map_err(|_| "the partition's leader is changing")?;
            while let Some(first) =
                letters.iter().find(|it| it.offsets.end > from).map(|it| it.offsets.start.max(from))
            {
                from = match self.step(|share, _| share.settings().dead_letters.clone()) {
                    Some(settings) => self.copy_some(&settings, &letters, first, problem).await?.min(end),
                    None => {
                        let count = self.finish(&letters, first..end);
                        tracing::warn!(
                            "{} drops {count} dead letters, since it no longer has a dead-letter topic",
                            self.name()
                        );
                        self.io().metrics().add(Counter::ShareDiscards, count as usize);
                        end
                    }
                };
            }
        }
    }

    /// Returns the offset at which to go on.
    async fn copy_some(
        &self,
        settings: &DeadLetterSettings,
        letters: &[DeadLetters],
        first: i64,
        problem: &mut Option<String>,
    ) -> Result<i64, String> {
        let (shard, name) = (&self.coordinators.shard, &settings.topic);
        let route = shard.router.borrow().route(&TopicRef::Name(name.to_string().into()));
        let route = route.map_err(|_| format!("the topic {name} does not exist"))?;
        let refusal = match &route.config {
            config if !config.accepts_dead_letters => Some(format!("lacks {ACCEPTS_DEAD_LETTERS}=true")),
            config if config.compact => Some("is compacted, which would delete some of them".to_owned()),
            config if config.schema_validation.iter().any(Option::is_some) => {
                Some("checks schemas, which they need not have".to_owned())
            }
            _ if route.topic.id == self.key.topic => Some("is the one that they come from".to_owned()),
            config => config.kind.check_client_write().err().map(|cause| format!("refuses them: {cause}")),
        };
        refusal.map_or(Ok(()), |refusal| Err(format!("the topic {name} {refusal}")))?;

        let read = || self.partition.read_visible(Offset(first), READ, IsolationLevel::ReadUncommitted);
        let (mut records, deadline) = (read().await, self.io().now() + DOWNLOAD_TIMEOUT);
        while matches!(&records, Err(PartitionError::Log(it)) if it.is_pending())
            && self.io().now() < deadline
        {
            self.io().sleep(DOWNLOAD_POLL).await;
            records = read().await;
        }
        let records = records.map_err(|error| format!("offset {first} cannot be read: {error}"))?;
        let source =
            shard.router.borrow().image().topic_by_id(self.key.topic).map(|topic| topic.name.clone());
        let format = DeadLetterFormat {
            group: self.group.clone(),
            source: (source.ok_or("their own topic has been deleted")?, self.key.index),
            copies_records: settings.copies_records,
            now_ms: self.io().wall_ms(),
            max_batch_bytes: DeadLetterFormat::max_batch_bytes_in(&route.config)
                .min(self.dead_letter_bytes.get()),
            max_inflated_bytes: shard.config.max_inflated_bytes,
        };
        let (batches, offsets, owned) = (batches_of(&records), first..records.next.0, letters.to_vec());
        if offsets.is_empty() {
            return Err(format!("offset {first} cannot be read yet"));
        }
        let DeadLetterBatch { end, batch } =
            self.io().compute(move || format.build(&batches, &owned, offsets)).await;
        self.partition.log().inspect(|log| log.release_cached(Offset(first)..Offset(end))).ok();
        match batch {
            Ok(Some(batch)) => {
                let (index, count) =
                    (self.key.index as usize % route.topic.partitions.len(), batch.header().record_count);
                let leader = route.topic.partitions[index]
                    .leader
                    .ok_or_else(|| format!("{name}-{index} has no leader"))?;
                let size_bytes = batch.size_bytes();
                let call = ShareRpc::AppendDeadLetters(
                    PartitionKey { topic: route.topic.id, index: index as i32 },
                    batch.into_bytes(),
                );
                let appended = self.coordinators.call_for_share(leader, call).await;
                // The other node's own defaults may be lower than this one's.
                if count > 1
                    && matches!(appended, Err(ErrorCode::RecordListTooLarge | ErrorCode::MessageTooLarge))
                {
                    self.dead_letter_bytes.set(size_bytes / 2);
                    return Ok(first);
                }
                appended.map_err(|code| {
                    format!("{name}-{index} refuses them with {}", Error::new(code, "").name())
                })?;
                self.io().metrics().add(Counter::DeadLetters, count as usize);
            }
            Ok(None) => {}
            Err(cause) => {
                problem.get_or_insert(format!("offset {} cannot be copied to {name}: {cause}", end - 1));
                return Ok(end);
            }
        }
        self.finish(letters, first..end);
        Ok(end)
    }

    /// Other records in `offsets` may have become dead letters meanwhile. They stay.
    fn finish(&self, letters: &[DeadLetters], offsets: std::ops::Range<i64>) -> u64 {
        let parts =
            letters.iter().map(|it| it.offsets.start.max(offsets.start)..it.offsets.end.min(offsets.end));
        self.step(|share, _| parts.map(|part| share.finish_dead_letters(part)).sum())
    }
}
