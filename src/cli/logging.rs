//! Log lines go to standard error through a thread of their own, so a slow reader cannot block a shard.

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

/// Lines beyond these are dropped while standard error is not being read.
const MAX_QUEUED_LINES: usize = 8192;

/// What is queued is written when the guard is dropped.
pub fn to_stderr() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).finish(std::io::stderr());
    tracing_subscriber::fmt().with_writer(writer).with_target(false).init();
    guard
}
