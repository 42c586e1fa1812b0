//! One handle's appends, in their order. All that arrive during a write go out as the next.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;

use super::reading::{ONE, blocks_from, search};
use super::{Encoded, Replica, explain};
use crate::protocol::types::{Error, ErrorCode, LeaderEpoch, Offset};
use crate::replication::partition::{Commit, PartitionError, Turn};
use crate::runtime::io::unless;
use crate::runtime::io::{mpsc, oneshot};
use crate::shard::ReplicaManager;

const COMMIT_PATIENCE: Duration = Duration::from_secs(30);
const MAX_GROUP_BLOCKS: usize = 1024;

/// Why a block is not known to be committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    /// It is not in the log, and never will be.
    #[error("the block was refused: {0}")]
    Refused(Error),
    /// It may be committed all the same, whole. [`resume`](crate::LogStorage::resume) on the leader tells.
    #[error("the block may or may not be committed: {0}")]
    Unknown(Error),
}

type Written = Result<Commit, AppendError>;
pub struct Append(Encoded, oneshot::Sender<Written>);

pub enum Command {
    Append(Append),
    /// Answered with the log's highest position, once that is committed.
    Resume(oneshot::Sender<Result<Option<u64>, Error>>),
}

impl Command {
    pub fn append(block: Encoded) -> (Self, Progress) {
        let (sender, written) = oneshot::channel();
        (Self::Append(Append(block, sender)), Progress(written))
    }
}

/// What becomes of an append, for any thread to wait on.
pub struct Progress(oneshot::Receiver<Written>);

impl Progress {
    /// Comes when the block is durable on the leader, and gives the wait for its commit.
    pub async fn written(self) -> Result<impl Future<Output = Result<(), AppendError>>, AppendError> {
        let gone = |_| AppendError::Unknown(Error::stopped());
        let commit = self.0.await.map_err(gone)??;
        Ok(
            async move { commit.await.map_err(gone)?.map(drop).map_err(|it| AppendError::Unknown(explain(it))) },
        )
    }
}

/// The log's end as this writer last saw it. A leader's log only grows, so while the epoch and the offset
/// are the same, so is the position.
#[derive(Clone, Copy)]
struct Tail {
    epoch: LeaderEpoch,
    end: Offset,
    highest: Option<u64>,
}

struct Writer<'a> {
    replicas: &'a ReplicaManager,
    replica: Replica,
    tail: Option<Tail>,
    /// Why an earlier block was not written.
    halted: Option<Error>,
}

impl Replica {
    /// Runs until the senders, who bound the channel, have gone or the broker stops, and finishes what they sent.
    pub async fn write(self, replicas: &ReplicaManager, commands: mpsc::UnboundedReceiver<Command>) {
        let mut writer = Writer { replicas, replica: self, tail: None, halted: None };
        let (mut commands, mut pacer) = (commands.ready_chunks(MAX_GROUP_BLOCKS), replicas.shard.io.pacer());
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
                    Command::Append(append) => appends.push_back(append),
                    Command::Resume(answer) => {
                        writer.write_all(&mut appends).await;
                        drop(answer.send(writer.resume().await));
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
                Some(cause) => cause.after("an earlier block failed, and resume() has not succeeded since"),
                None => match self.write_some(appends).await {
                    Ok(()) => continue,
                    Err(error) => self.halted.insert(error).clone(),
                },
            };
            // A listener may have gone, here and below; nothing depends on its hearing.
            drop(
                appends.pop_front().map(|Append(_, answer)| answer.send(Err(AppendError::Refused(refusal)))),
            );
        }
    }

    /// An error refuses the first block, and nothing was written.
    async fn write_some(&mut self, appends: &mut VecDeque<Append>) -> Result<(), Error> {
        let turn = self.replica.partition(self.replicas)?.take_turn().await.map_err(explain)?;
        if self.tail.is_some_and(|tail| tail.epoch != turn.epoch) {
            let message = "there was an election since this handle's last block, which may be lost";
            return Err(Error::new(ErrorCode::FencedLeaderEpoch, message));
        }
        let (mut tail, mut batches) = (self.tail_of(&turn).await?, Vec::new());
        let (mut highest, max_bytes) = (tail.highest, turn.log.config().max_message_bytes);
        turn.check().map_err(explain)?;
        for Append(block, _) in &*appends {
            match admit(block, highest, max_bytes) {
                Ok(()) => batches.push(block.batch.clone()),
                Err(error) if batches.is_empty() => return Err(error),
                Err(_) => break,
            }
            highest = Some(block.highest);
        }
        let outcomes = turn.write(&batches, self.replicas.shard.io.now() + COMMIT_PATIENCE).await;
        for (Append(block, answer), outcome) in appends.drain(..outcomes.len()).zip(outcomes) {
            let outcome = outcome.map_err(explain);
            match &outcome {
                Ok(_) => (tail.end.0, tail.highest) = (tail.end.0 + 1, Some(block.highest)),
                Err(error) => self.halted = Some(error.clone()),
            }
            // A failed write is erased, but that can fail too.
            drop(answer.send(outcome.map_err(AppendError::Unknown)));
        }
        self.tail = Some(tail);
        Ok(())
    }

    async fn tail_of(&self, turn: &Turn) -> Result<Tail, Error> {
        let (epoch, end) = (turn.epoch, turn.log.end_offset());
        let highest = match self.tail {
            Some(tail) if (tail.epoch, tail.end) == (epoch, end) => tail.highest,
            _ if turn.log.start_offset() == end => None,
            _ => {
                let read = &async |at| turn.log.read_once(at, ONE).await;
                let mut last = blocks_from(Offset(end.0 - 1), read).await.map_err(explain)?;
                if last.is_empty() {
                    let offset = search(turn.log.start_offset()..end, u64::MAX, read).await?;
                    last = blocks_from(offset, read).await.map_err(explain)?;
                }
                if last.is_empty() { None } else { Some(last.positions()?.1) }
            }
        };
        Ok(Tail { epoch, end, highest })
    }

    async fn resume(&mut self) -> Result<Option<u64>, Error> {
        let (replicas, partition) = (self.replicas, self.replica.partition(self.replicas)?);
        let tail = self.tail_of(&partition.clone().take_turn().await.map_err(explain)?).await?;
        let has_lead = || partition.leader_epoch().is_ok_and(|epoch| epoch == tail.epoch);
        let is_committed = || partition.is_confirmed_to(tail.end);
        let settled = partition.changed.until(|| !has_lead() || is_committed());
        unless(replicas.shard.stopping.wait(), replicas.shard.io.timeout(COMMIT_PATIENCE, settled)).await;
        if !has_lead() {
            return Err(explain(PartitionError::NotLeader));
        }
        if !is_committed() {
            let message = "too few replicas have confirmed the leader's log yet";
            return Err(Error::new(ErrorCode::RequestTimedOut, message));
        }
        (self.tail, self.halted) = (Some(tail), None);
        Ok(tail.highest)
    }
}

fn admit(block: &Encoded, highest: Option<u64>, max_bytes: usize) -> Result<(), Error> {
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
