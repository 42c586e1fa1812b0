//! The supervising thread's loop. It handles events, and is the watchdog for shards that stall or die.

use std::sync::mpsc;
use std::time::Duration;

use super::ServerError;
use super::events::ServerEvent;
use crate::runtime::io::{ShardThread, oneshot};

const WATCHDOG_PERIOD: Duration = Duration::from_secs(1);
/// After a failure, how many watchdog periods the other shards get to shut down cleanly.
const GRACE_PERIODS: u32 = 10;
/// How long the shard threads then get to exit, so that this process can reuse the data directory.
pub const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Handles events until the broker stops. Returns the first failure, and whether the shutdown sequence
/// completed.
pub fn supervise(
    events: &mpsc::Receiver<ServerEvent>,
    threads: &[ShardThread],
    stop: oneshot::Sender<()>,
    reload: impl Fn(),
    on_ready: impl FnOnce(),
) -> (Result<(), ServerError>, bool) {
    let (mut stop, mut on_ready, mut result) = (Some(stop), Some(on_ready), Ok(()));
    let (mut beats, mut grace_periods) = (vec![None; threads.len()], GRACE_PERIODS);
    loop {
        match events.recv_timeout(WATCHDOG_PERIOD) {
            Ok(ServerEvent::Ready) => {
                on_ready.take().filter(|_| result.is_ok()).into_iter().for_each(|on_ready| on_ready())
            }
            Ok(ServerEvent::StopRequested) => drop(stop.take()),
            Ok(ServerEvent::ReloadRequested) => reload(),
            Ok(ServerEvent::Stopped) => return (result, true),
            Ok(ServerEvent::Failed(error)) => {
                result = result.and(Err(error));
                drop(stop.take());
                // The broker never became ready, so there are no requests to finish.
                if on_ready.is_some() {
                    return (result, false);
                }
            }
            Err(_) if result.is_err() && grace_periods == 0 => return (result, false),
            Err(_) if result.is_err() => grace_periods -= 1,
            Err(_) => {
                result = check_shards(threads, &mut beats);
                stop.take_if(|_| result.is_err());
            }
        }
    }
}

/// Pings every shard, and warns about those that did not respond to the previous ping.
fn check_shards(threads: &[ShardThread], beats: &mut [Option<u64>]) -> Result<(), ServerError> {
    for (shard, (thread, last)) in threads.iter().zip(beats).enumerate() {
        if thread.is_finished() {
            return Err(ServerError::Failed(format!("shard {shard} has died")));
        }
        let now = thread.ping();
        if last.replace(now) == Some(now) {
            tracing::warn!("shard {shard} has stalled for {WATCHDOG_PERIOD:?}");
        }
    }
    Ok(())
}
