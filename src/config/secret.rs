//! A wrapper for passwords and shared secrets.

use std::fmt;

/// Text that cannot be printed by mistake.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
