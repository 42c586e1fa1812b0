//! The clock by which a state machine measures ages and retention.

use std::time::Instant;

use super::Step;

/// The wall-clock time at which the state machine started, plus the monotonic time since then. Setting the
/// system clock has no effect on it, so that neither postpones a deadline nor brings one forward.
#[derive(Clone, Copy, Default)]
pub struct SteadyClock(Option<(Instant, i64)>);

impl SteadyClock {
    pub fn starting_at(step: &Step<'_>) -> Self {
        Self(Some((step.now, step.wall_ms)))
    }

    pub fn now_ms(self, step: &Step<'_>) -> i64 {
        self.0.map_or(step.wall_ms, |(start, start_ms)| start_ms + (step.now - start).as_millis() as i64)
    }

    /// How far the system's clock has been set forward since the start.
    pub fn jump_ms(self, step: &Step<'_>) -> i64 {
        step.wall_ms - self.now_ms(step)
    }
}
