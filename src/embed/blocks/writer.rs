//! Writes one storage handle's appends in call order. Appends that arrive during a write are batched into the
//! next one.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;

use super::reading::{ONE_BLOCK, blocks_from, search};
use super::{BlockReplica, EncodedBlock, to_public_error};
use crate::protocol::types::{Error, ErrorCode, LeaderEpoch, Offset};
use crate::replication::partition::{AppendGuard, CommitReceiver, PartitionError};
use crate::runtime::io::{mpsc, oneshot, unless};
use crate::shard::ReplicaManager;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BLOCKS_PER_WRITE: usize = 1024;

/// Why an append failed, and whether its block may be in the log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    /// The block is not in the log, and never will be.
    #[error("the block was refused: {0}")]
    Refused(Error),
    /// The block may still be committed, as a whole. Call [`resume`](crate::LogStorage::resume) on the leader
    /// to find out.
    #[error("the block may or may not be committed: {0}")]
    Unknown(Error),
}

type Written = Result<CommitReceiver, AppendError>;
pub struct Append(EncodedBlock, oneshot::Sender<Written>);

pub enum WriterCommand {
    Append(Append),
    /// Responds with the log's highest position, once that is committed.
    Resume(oneshot::Sender<Result<Option<u64>, Error>>),
}

impl WriterCommand {
    pub fn append(block: EncodedBlock) -> (Self, AppendProgress) {
        let (sender, written) = oneshot::channel();
        (Self::Append(Append(block, sender)), AppendProgress(written))
    }
}

/// The progress of an append. Any thread may wait on it.
pub struct AppendProgress(oneshot::Receiver<Written>);

impl AppendProgress {
    /// Completes when the block is durable on the leader, and returns a future for its commit.
    pub async fn written(self) -> Result<impl Future<Output = Result<(), AppendError>>, AppendError> {
        let gone = |_| AppendError::Unknown(Error::stopped());
        let commit = self.0.await.map_err(gone)??;
        Ok(async move {
            commit.await.map_err(gone)?.map(drop).map_err(|it| AppendError::Unknown(to_public_error(it)))
        })
    }
}

/// The end of the log as this writer last saw it. A leader's log only grows, so `highest` is valid while the
/// epoch and the end offset are unchanged.
#[derive(Clone, Copy)]
struct Tail {
    epoch: LeaderEpoch,
    end: Offset,
    highest: Option<u64>,
}

struct Writer<'a> {
    replicas: &'a ReplicaManager,
    replica: BlockReplica,
    tail: Option<Tail>,
    /// Why an earlier block was not written.
    halted: Option<Error>,
}

impl BlockReplica {
    /// Runs until all senders are dropped or the broker stops, and finishes the commands already sent. The
    /// senders limit how much is in the channel.
    pub async fn write(self, replicas: &ReplicaManager, commands: mpsc::UnboundedReceiver<WriterCommand>) {
        let mut writer = Writer { replicas, replica: self, tail: None, halted: None };
        let (mut commands, mut pacer) =
            (commands.ready_chunks(MAX_BLOCKS_PER_WRITE), replicas.shard.io.pacer());
        loop {
            let arrived = match unless(replicas.shard.stopping.wait(), commands.next()).await {
                Some(arrived) => arrived,
                None => {
                    commands.get_mut().close();
                    commands.next().await
                }
            };
            let (Some(arrived), mut appends) = (arrived, VecDeque::new()) else { return };
            for command in arrived {
                match command {
                    WriterCommand::Append(append) => appends.push_back(append),
                    WriterCommand::Resume(result_sender) => {
                        writer.write_all(&mut appends).await;
                        drop(result_sender.send(writer.resume().await));
                    }
                }
            }
            writer.write_all(&mut appends).await;
            pacer.pace().await;
        }
    }
}

impl Writer<'_> {
    async fn write_all(&mut self, appends: &mut VecDeque<Append>) {
        while !appends.is_empty() {
            let refusal = match &self.halted {
                Some(cause) => {
                    cause.with_context("an earlier block failed, and resume() has not succeeded since")
                }
                None => match self.write_some(appends).await {
                    Ok(()) => continue,
                    Err(error) => self.halted.insert(error).clone(),
                },
            };
            // Here and below, the receiver may have been dropped, which is harmless.
            drop(
                appends
                    .pop_front()
                    .map(|Append(_, result_sender)| result_sender.send(Err(AppendError::Refused(refusal)))),
            );
        }
    }

    /// Writes a prefix of `appends`. An error means that the first block is refused and nothing was written.
    async fn write_some(&mut self, appends: &mut VecDeque<Append>) -> Result<(), Error> {
        let lock = self.replica.partition(self.replicas)?.lock_for_append().await.map_err(to_public_error)?;
        if self.tail.is_some_and(|tail| tail.epoch != lock.epoch) {
            let message = "there was an election since this handle's last block, which may be lost";
            return Err(Error::new(ErrorCode::FencedLeaderEpoch, message));
        }
        let (mut tail, mut batches) = (self.tail_of(&lock).await?, Vec::new());
        let (mut highest, max_bytes) = (tail.highest, lock.log.config().max_message_bytes);
        lock.check_writable().map_err(to_public_error)?;
        for Append(block, _) in &*appends {
            match validate_block(block, highest, max_bytes) {
                Ok(()) => batches.push(block.batch.clone()),
                Err(error) if batches.is_empty() => return Err(error),
                Err(_) => break,
            }
            highest = Some(block.highest);
        }
        let outcomes = lock.write(&batches, self.replicas.shard.io.now() + COMMIT_TIMEOUT).await;
        for (Append(block, result_sender), outcome) in appends.drain(..outcomes.len()).zip(outcomes) {
            let outcome = outcome.map_err(to_public_error);
            match &outcome {
                Ok(_) => (tail.end.0, tail.highest) = (tail.end.0 + 1, Some(block.highest)),
                Err(error) => self.halted = Some(error.clone()),
            }
            // A failed write is erased from the log, but erasing can fail too, so the result is unknown.
            drop(result_sender.send(outcome.map_err(AppendError::Unknown)));
        }
        self.tail = Some(tail);
        Ok(())
    }

    async fn tail_of(&self, lock: &AppendGuard) -> Result<Tail, Error> {
        let (epoch, end) = (lock.epoch, lock.log.end_offset());
        let highest = match self.tail {
            Some(tail) if (tail.epoch, tail.end) == (epoch, end) => tail.highest,
            _ if lock.log.start_offset() == end => None,
            _ => {
                let read = &async |at| lock.log.read_without_read_ahead(at, ONE_BLOCK).await;
                let mut last = blocks_from(Offset(end.0 - 1), read).await.map_err(to_public_error)?;
                if last.is_empty() {
                    let offset = search(lock.log.start_offset()..end, u64::MAX, read).await?;
                    last = blocks_from(offset, read).await.map_err(to_public_error)?;
                }
                if last.is_empty() { None } else { Some(last.positions()?.1) }
            }
        };
        Ok(Tail { epoch, end, highest })
    }

    async fn resume(&mut self) -> Result<Option<u64>, Error> {
        let (replicas, partition) = (self.replicas, self.replica.partition(self.replicas)?);
        let tail = self.tail_of(&partition.clone().lock_for_append().await.map_err(to_public_error)?).await?;
        let is_leader = || partition.leader_epoch().is_ok_and(|epoch| epoch == tail.epoch);
        let is_committed = || partition.is_replicated_to(tail.end);
        let confirmed = partition.changed.until(|| !is_leader() || is_committed());
        unless(replicas.shard.stopping.wait(), replicas.shard.io.timeout(COMMIT_TIMEOUT, confirmed)).await;
        if !is_leader() {
            return Err(to_public_error(PartitionError::NotLeader));
        }
        if !is_committed() {
            let message = "too few replicas have confirmed the leader's log yet";
            return Err(Error::new(ErrorCode::RequestTimedOut, message));
        }
        (self.tail, self.halted) = (Some(tail), None);
        Ok(tail.highest)
    }
}

fn validate_block(block: &EncodedBlock, highest: Option<u64>, max_bytes: usize) -> Result<(), Error> {
    let (lowest, size_bytes) = (block.lowest, block.batch.size_bytes());
    match highest {
        Some(highest) if lowest <= highest => Err(Error::new(
            ErrorCode::InvalidRecord,
            format!("position {lowest} is not above the log's highest, {highest}"),
        )),
        _ if size_bytes > max_bytes => Err(Error::new(
            ErrorCode::MessageTooLarge,
            format!("the block takes {size_bytes} bytes, and max.message.bytes is {max_bytes}"),
        )),
        _ => Ok(()),
    }
}
