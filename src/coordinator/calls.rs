//! Calls between transaction coordinators and partitions' leaders, on links of their own.
//!
//! Each shard has one link to each node that it calls, and many calls share it. A call may be repeated.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::select;
use serde::{Deserialize, Serialize};

use super::Coordinators;
use super::markers::{self, Markers};
use super::verification::{self, Question};
use crate::io::{Flag, Semaphore, mpsc, oneshot};
use crate::peer::{Link, Purpose};
use crate::shard::{Shard, unless};
use crate::txn::Stamp;
use crate::types::NodeId;

/// The called node answers within this, so a link that takes much longer is broken.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);
/// A link whose other end has vanished is never closed from there.
const IDLE_LINK: Duration = Duration::from_secs(120);
/// Of one link, being worked on. The caller's are bounded by its requests' memory and its transactions.
const MAX_CALLS: usize = 4096;
const MESSAGE_CALLS: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Call {
    Verify(Question),
    Mark(Markers),
}

/// An error code for each partition of the call; a verification has a stamp too.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub codes: Vec<i16>,
    pub stamp: Option<Stamp>,
}

struct Line {
    outgoing: mpsc::UnboundedSender<(u64, Call)>,
    waiting: RefCell<BTreeMap<u64, oneshot::Sender<Option<Answer>>>>,
    next_number: Cell<u64>,
    is_broken: Flag,
}

#[derive(Default)]
pub(super) struct Lines(RefCell<BTreeMap<NodeId, Rc<Line>>>);

/// `None` if there was no answer, in which case the call may still take effect.
pub(super) async fn call(shard: &Rc<Shard>, node: NodeId, call: Call) -> Option<Answer> {
    if node == shard.identity().node {
        return answer(shard, call).await;
    }
    let line = shard
        .layer::<Coordinators>()
        .lines
        .0
        .borrow_mut()
        .entry(node)
        .or_insert_with(|| open(shard, node))
        .clone();
    let (number, (answer, answered)) =
        (line.next_number.replace(line.next_number.get() + 1), oneshot::channel());
    line.waiting.borrow_mut().insert(number, answer);
    line.outgoing.unbounded_send((number, call)).ok()?;
    let Some(answer) = shard.io.timeout(PATIENCE, answered).await else {
        line.is_broken.set();
        return None;
    };
    answer.ok()?
}

fn open(shard: &Rc<Shard>, node: NodeId) -> Rc<Line> {
    let ((outgoing, queued), (waiting, next_number, is_broken)) = (mpsc::unbounded(), Default::default());
    let (line, shard) = (Rc::new(Line { outgoing, waiting, next_number, is_broken }), shard.clone());
    let opened = line.clone();
    shard.io.clone().spawn("transaction link", async move {
        let carry = async {
            let link = shard.io.timeout(PATIENCE, shard.link_to(node, Purpose::Transactions)).await??;
            select(pin!(send_all(&link, queued)), pin!(take_answers(&link, &line))).await.factor_first().0
        };
        unless(line.is_broken.wait(), carry).await;
        shard.layer::<Coordinators>().lines.0.borrow_mut().remove(&node);
        line.waiting.take();
    });
    opened
}

async fn send_all<T: Serialize>(link: &Link, queued: mpsc::UnboundedReceiver<T>) -> Option<()> {
    let mut queued = queued.ready_chunks(MESSAGE_CALLS);
    loop {
        link.send(&queued.next().await?, Vec::new()).await.ok()?;
    }
}

async fn take_answers(link: &Link, line: &Line) -> Option<()> {
    loop {
        let (answers, _): (Vec<(u64, Option<Answer>)>, _) = link.receive().await.ok()?;
        for (number, answer) in answers {
            line.waiting.borrow_mut().remove(&number).map(|waiter| waiter.send(answer));
        }
    }
}

/// Answers another node's calls until it goes away.
pub async fn serve_calls(shard: Rc<Shard>, link: Link) {
    let ((answers, queued), places) = (mpsc::unbounded(), Semaphore::new(MAX_CALLS));
    let take_calls = async {
        let mut pacer = shard.io.pacer();
        while let Some(Ok((calls, _))) = shard.io.timeout(IDLE_LINK, link.receive::<Vec<(u64, Call)>>()).await
        {
            for (number, call) in calls {
                #[cfg(test)]
                shard.io.perhaps_repeat({
                    let (shard, call) = (shard.clone(), call.clone());
                    async move { drop(answer(&shard, call).await) }
                });
                let (place, owner, answers) = (places.acquire(1).await, shard.clone(), answers.clone());
                shard.io.spawn("transaction call", async move {
                    drop((answers.unbounded_send((number, answer(&owner, call).await)), place));
                });
                pacer.pace().await;
            }
        }
    };
    select(pin!(take_calls), pin!(send_all(&link, queued))).await;
}

async fn answer(shard: &Rc<Shard>, call: Call) -> Option<Answer> {
    let answering = async {
        match call {
            Call::Verify(question) => verification::answer(shard, question).await,
            Call::Mark(markers) => markers::write(shard, markers).await,
        }
    };
    shard.io.timeout(ANSWER_WITHIN, Box::pin(answering)).await
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    crate::peer::reread::<Vec<(u64, Call)>>(bytes);
    crate::peer::reread::<Vec<(u64, Option<Answer>)>>(bytes);
}
