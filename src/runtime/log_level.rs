//! A handle on the log level of the process, which only ringlane's own program can give out.

use std::sync::Arc;

use tracing::Level;

pub type SetLogLevel = Arc<dyn Fn(Level) + Send + Sync>;
