//! What a broker's static settings come from: flags, `--set`, the environment and the file.

use std::io;
use std::path::{Path, PathBuf};

use super::error::{ConfigError, Origin};

/// The inputs that a broker's static settings come from, highest precedence first.
#[derive(Clone, Default)]
pub struct ConfigSources {
    /// Flags by name, without the leading dashes: `data-dir`.
    pub flags: Vec<(String, String)>,
    /// Each `KEY=VALUE`.
    pub sets: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub file: Option<(PathBuf, Vec<u8>)>,
    /// Whether the defaults are those of `--dev`.
    pub is_dev: bool,
    pub host: Option<HostFiles>,
}

/// Reaches the files that settings name.
#[derive(Clone, Copy)]
pub struct HostFiles {
    pub read: fn(&Path) -> io::Result<Vec<u8>>,
    pub is_data_dir: fn(&Path) -> bool,
}

/// A setting as it was written.
pub(super) struct RawSetting {
    pub key: String,
    pub text: String,
    pub origin: Origin,
}

impl ConfigSources {
    pub(super) fn variable(&self, wanted: &str) -> Option<&str> {
        self.environment.iter().find(|(name, _)| name == wanted).map(|(_, text)| &**text)
    }

    pub(super) fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        let read = self.host.map_or(Err(io::ErrorKind::Unsupported.into()), |host| (host.read)(path));
        read.map_err(|error| format!("cannot read {path:?}: {error}"))
    }

    pub(super) fn read_text(&self, path: &Path) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.read(path)?).trim().to_owned())
    }
}

impl RawSetting {
    pub fn invalid(&self, problem: impl ToString) -> ConfigError {
        self.origin.invalid(&self.key, problem)
    }
}
