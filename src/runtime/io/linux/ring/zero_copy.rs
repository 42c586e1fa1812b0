//! Decides which of a socket's sends use SEND_ZC, and tracks the buffers that the kernel still reads.
//!
//! Such a send pins its pages until the peer has acknowledged them. That pays only if a network card reads them:
//! over loopback or a veth the kernel copies after all. It reports that, and the socket goes back to plain sends.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;

use crate::runtime::io::Signal;

/// `IORING_SEND_ZC_REPORT_USAGE`, from Linux 6.2. The notification then has its sign bit set after a copy.
pub(super) const REPORT_USAGE: u16 = 1 << 3;
/// The cause of a copy may pass, such as a packet capture or a shortage of locked memory.
const PLAIN_SENDS_AFTER_COPY: u32 = 1024;
/// Below these, pinning pages and the notification cost more than the copy.
const MIN_SEND_BYTES: usize = 64 << 10;
const MIN_MEAN_CHUNK_BYTES: usize = 8 << 10;
/// All that a send names counts against `ulimit -l`, even if the socket takes only a part.
const MAX_SEND_BYTES: usize = 512 << 10;

/// What became of a zero-copy send, once the kernel has let go of its buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroCopyOutcome {
    Uncopied,
    Copied,
}

#[derive(Default)]
pub(in crate::runtime::io::linux) struct ZeroCopy {
    is_enabled: Cell<bool>,
    /// How many large sends are made with a copy before SEND_ZC is tried again.
    plain_sends_left: Cell<u32>,
    pending_count: Cell<usize>,
    /// By [`ZeroCopyOutcome`]: those that [`Self::next_outcome`] has not returned yet.
    outcome_counts: [Cell<usize>; 2],
    released: Signal,
}

impl ZeroCopy {
    pub fn enable(&self) {
        self.is_enabled.set(true);
    }

    pub(super) fn is_pending(&self) -> bool {
        self.pending_count.get() > 0
    }

    /// `None` once the kernel holds no buffer and every outcome has been taken.
    pub fn next_outcome(&self) -> Option<impl Future<Output = ZeroCopyOutcome>> {
        let ready = move || {
            let outcomes = [ZeroCopyOutcome::Uncopied, ZeroCopyOutcome::Copied];
            outcomes.into_iter().find(|&outcome| self.outcome_counts[outcome as usize].get() > 0)
        };
        (self.is_pending() || ready().is_some()).then_some(async move {
            self.released.until(|| ready().is_some()).await;
            let outcome = ready().expect("nothing has run since the check");
            self.outcome_counts[outcome as usize].update(|count| count - 1);
            outcome
        })
    }

    /// The prefix of `chunks` to send without a copy, if any.
    pub(super) fn choose(&self, chunks: &[Bytes]) -> Option<Vec<Bytes>> {
        if !self.is_enabled.get() || chunks.iter().map(Bytes::len).sum::<usize>() < MIN_SEND_BYTES {
            return None;
        }
        if self.plain_sends_left.replace(self.plain_sends_left.get().saturating_sub(1)) > 0 {
            return None;
        }
        let mut left_bytes = MAX_SEND_BYTES;
        let take = |chunk: &Bytes| {
            let len = (left_bytes > 0).then_some(chunk.len().min(left_bytes))?;
            left_bytes -= len;
            Some(chunk.slice(..len))
        };
        let prefix: Vec<_> = chunks.iter().map_while(take).collect();
        ((MAX_SEND_BYTES - left_bytes) / prefix.len() >= MIN_MEAN_CHUNK_BYTES).then_some(prefix)
    }

    /// Keeps `chunks` until the returned function gets the result of the send's notification.
    pub(super) fn hold(self: &Rc<Self>, chunks: Vec<Bytes>) -> impl FnOnce(i32) + use<> {
        let this = self.clone();
        this.pending_count.update(|count| count + 1);
        move |usage| {
            drop(chunks);
            // A send that ended without a notification has passed on its error, which is negative too.
            let outcome = if usage < 0 { ZeroCopyOutcome::Copied } else { ZeroCopyOutcome::Uncopied };
            this.outcome_counts[outcome as usize].update(|count| count + 1);
            if outcome == ZeroCopyOutcome::Copied {
                this.plain_sends_left.set(PLAIN_SENDS_AFTER_COPY);
            }
            this.pending_count.update(|count| count - 1);
            this.released.raise();
        }
    }

    /// Whether a plain send may succeed where a zero-copy one got `error`: the kernel is too old, or the limit on
    /// locked memory or on a socket's options memory is reached.
    pub(super) fn is_refusal(error: &io::Error) -> bool {
        matches!(
            error.raw_os_error(),
            Some(
                libc::EINVAL
                    | libc::EOPNOTSUPP
                    | libc::ENOMEM
                    | libc::ENOBUFS
                    | libc::EMSGSIZE
                    | libc::EAGAIN
            )
        )
    }
}
