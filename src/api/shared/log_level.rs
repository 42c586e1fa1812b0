//! The BROKER_LOGGER resource, which has one logger. As in Kafka, a change lasts until the broker restarts.

use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::item_error::{ItemError, invalid_request};
use crate::api::ConnectionContext;
use crate::config::{ConfigSource, DescribedSetting, DynamicSettings};
use crate::protocol::types::ErrorCode;
use crate::runtime::log_level::SetLogLevel;

const ROOT: &str = "root";

/// `None` if the program that embeds the broker sets the log level.
fn setter_and_level(ctx: &ConnectionContext) -> Option<(&SetLogLevel, Level)> {
    ctx.shard.set_log_level.as_ref().zip(LevelFilter::current().into_level())
}

pub fn describe(ctx: &ConnectionContext) -> Vec<DescribedSetting> {
    let help = "The lowest severity that is logged.";
    let described =
        |level: Level| DescribedSetting::plain(ROOT.into(), level.to_string(), ConfigSource::Logger, help);
    Vec::from_iter(setter_and_level(ctx).map(|(_, level)| described(level)))
}

pub fn configure(
    ctx: &ConnectionContext,
    edit: impl Fn(&mut DynamicSettings),
    validate_only: bool,
) -> Result<(), ItemError> {
    let (set, current) = setter_and_level(ctx)
        .ok_or_else(|| invalid_request("the program that embeds the broker sets the log level"))?;
    let mut levels = DynamicSettings::from([(ROOT.to_owned(), current.to_string())]);
    edit(&mut levels);
    let text = levels.remove(ROOT);
    let invalid = |problem| ItemError::new(ErrorCode::InvalidConfig, problem);
    if let Some(name) = levels.keys().next() {
        return Err(invalid(format!("there is no logger {name:?}; the only one is {ROOT}")));
    }
    let level = match &*text
        .ok_or_else(|| invalid_request("the root logger's level cannot be removed"))?
        .trim()
        .to_ascii_uppercase()
    {
        "FATAL" | "ERROR" => Level::ERROR,
        "WARN" => Level::WARN,
        "INFO" => Level::INFO,
        "DEBUG" => Level::DEBUG,
        "TRACE" => Level::TRACE,
        other => {
            return Err(invalid(format!("{other:?} is none of FATAL, ERROR, WARN, INFO, DEBUG and TRACE")));
        }
    };
    if !validate_only && level != current {
        // The audit line is written under the more verbose of the two levels.
        set(level.max(current));
        ctx.log_change(format_args!("changed the log level to {level}"));
        set(level);
    }
    Ok(())
}
