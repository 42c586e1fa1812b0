//! The broker's log output. A separate thread writes to standard error, so a slow reader cannot block a shard.
//!
//! Each event is exactly one line, whatever its message contains, so text from a client cannot forge a log line.

use std::fmt::{self, Write};
use std::sync::Arc;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::reload;

use crate::config::LoggingConfig;
use crate::runtime::log_level::SetLogLevel;

/// Lines beyond these are dropped while standard error is not being read.
const MAX_QUEUED_LINES: usize = 8192;
const MAX_MESSAGE_CHARS: usize = 2000;

/// Queued lines are flushed when the guard is dropped.
pub fn to_stderr(LoggingConfig { is_json, level }: LoggingConfig) -> (WorkerGuard, SetLogLevel) {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).finish(std::io::stderr());
    let (filter, handle) = reload::Layer::new(LevelFilter::from_level(level));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).event_format(OneLine { is_json });
    // It logs each retry, with text that may hold secrets. The broker reports the failure that follows.
    let muted = filter_fn(|event| !event.target().starts_with("object_store"));
    tracing_subscriber::registry().with(filter).with(muted).with(lines).init();
    // The default panic hook would block a shard on standard error, and could print a client's text unescaped.
    std::panic::set_hook(Box::new(|panic| tracing::error!("a thread {panic}")));
    (guard, Arc::new(move |level| drop(handle.reload(level))))
}

struct OneLine {
    is_json: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for OneLine
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        writeln!(
            out,
            "{}",
            self.line(&format!("{:.6}", jiff::Timestamp::now()), *event.metadata().level(), &message)
        )
    }
}

impl OneLine {
    fn line(&self, time: &str, level: Level, message: &str) -> String {
        let mut shown: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        if shown.len() < message.len() {
            shown.push_str("...");
        }
        let line = match self.is_json {
            true => format!(
                r#"{{"timestamp":"{time}","level":"{level}","message":{}}}"#,
                serde_json::Value::from(shown)
            ),
            false => format!("{time} {level:>5} {shown}"),
        };
        line.chars().fold(String::new(), |mut out, c| {
            // Use JSON's escape syntax, so that it is valid in both formats.
            let _ = if needs_escaping(c) { write!(out, "\\u{:04x}", c as u32) } else { out.write_char(c) };
            out
        })
    }
}

/// Whether the character could end a line, control a terminal or reverse the text direction.
fn needs_escaping(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_message_is_one_line_and_json_gives_it_back(message in "(.|[\n\r\x1b\u{85}\u{2028}\u{202e}\"\\\\]){0,40}") {
            let [text, json] = [false, true].map(|is_json| OneLine { is_json }.line("now", Level::WARN, &message));
            prop_assert!(!text.contains(['\n', '\r', '\x1b', '\u{85}', '\u{2028}', '\u{202e}']) && !json.contains(needs_escaping), "{}", text);
            prop_assert_eq!(&serde_json::from_str::<serde_json::Value>(&json).unwrap()["message"], &message);
        }
    }
}
