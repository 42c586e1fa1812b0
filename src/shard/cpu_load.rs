//! How busy a shard's thread is. It is measured only when somebody asks.

use std::cell::Cell;
use std::time::Duration;

use crate::runtime::io::{Instant, Io};

const MIN_PERIOD: Duration = Duration::from_millis(50);
const MAX_PERIOD: Duration = Duration::from_secs(2);

pub struct CpuLoad {
    io: Io,
    /// When the last sample was taken, and the thread's CPU time then.
    last: Cell<(Instant, Duration)>,
}

impl CpuLoad {
    pub(super) fn new(io: Io) -> Self {
        Self { last: Cell::new((io.now(), io.cpu_time())), io }
    }

    /// The share of a core that the shard has used since the last sample. `None` if that was too recent to show
    /// the effect of what its caller did about it, or so long ago that the share says little about now.
    pub fn sample(&self) -> Option<f64> {
        let (now, (then, used_then)) = (self.io.now(), self.last.get());
        let used = (now - then >= MIN_PERIOD).then(|| self.io.cpu_time())?;
        self.last.set((now, used));
        (now - then <= MAX_PERIOD).then(|| used.saturating_sub(used_then).div_duration_f64(now - then))
    }
}
