//! The log level of the process. It can be changed only if ringlane's own program has set up the logging.

use std::sync::OnceLock;

use tracing::Level;
use tracing::level_filters::LevelFilter;

type Setter = Box<dyn Fn(Level) + Send + Sync>;

static SETTER: OnceLock<Setter> = OnceLock::new();

#[cfg(feature = "cli")]
pub fn install(setter: Setter) {
    SETTER.get_or_init(|| setter);
}

/// `None` if the level cannot be changed.
pub fn current() -> Option<Level> {
    SETTER.get().and(LevelFilter::current().into_level())
}

pub fn set(level: Level) {
    SETTER.get().inspect(|setter| setter(level));
}
