//! A progress bar on standard error, if that is a terminal.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{DecimalBytes, ProgressBar, ProgressStyle};

use super::state::RunState;

const TICK: Duration = Duration::from_millis(250);
const STEPS: u64 = 1000;

pub fn with_progress(state: &RunState, work: impl FnOnce()) {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (running, finished) = mpsc::sync_channel::<()>(0);
    thread::scope(|scope| {
        scope.spawn(move || show(state, &finished));
        work();
        drop(running);
    });
}

fn show(state: &RunState, finished: &mpsc::Receiver<()>) {
    let run_limits = state.run_limits;
    let has_limit = run_limits.duration.is_some() || run_limits.bytes.is_some();
    let template =
        if has_limit { "{bar:24} {elapsed:>3} {wide_msg}" } else { "{spinner} {elapsed:>3} {wide_msg}" };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(STEPS).with_style(style);
    let (mut then, mut totals_then) = (state.now(), [0; 2]);
    while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        let now = state.now();
        let produced = state.produced().clone();
        let consumed = state.consumed().clone();
        let totals = [produced.total.bytes, consumed.total.bytes];
        let mut parts = Vec::new();
        if now < run_limits.warmup {
            parts.push("warming up".to_owned());
        }
        for ((name, total), total_then) in ["in", "out"].into_iter().zip(totals).zip(totals_then) {
            if total > 0 {
                let mb_per_s = (total - total_then) as f64 / 1e6 / (now - then).as_secs_f64();
                parts.push(format!("{name} {} at {mb_per_s:.1} MB/s", DecimalBytes(total)));
            }
        }
        let by_time =
            run_limits.duration.map_or(0.0, |limit| now.div_duration_f64(run_limits.warmup + limit));
        let measured_bytes = produced.measured.bytes.max(consumed.measured.bytes);
        let by_bytes = run_limits.bytes.map_or(0.0, |limit| measured_bytes as f64 / limit as f64);
        bar.set_position((by_time.max(by_bytes) * STEPS as f64) as u64);
        bar.set_message(parts.join(", "));
        (then, totals_then) = (now, totals);
    }
    bar.finish_and_clear();
}
