//! Finds the CA certificates that this system trusts.

use std::path::{Path, PathBuf};

/// Where Linux systems keep their trusted CA certificates.
const SYSTEM_CA_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

/// `given`, or else the system's CA bundle. `setting` is the key that would name a file.
pub fn ca_file(given: Option<&Path>, setting: &str) -> Result<PathBuf, String> {
    let mut system = std::env::var_os("SSL_CERT_FILE")
        .map(PathBuf::from)
        .into_iter()
        .chain(SYSTEM_CA_BUNDLES.map(PathBuf::from));
    let found = given.map(Path::to_owned).or_else(|| system.find(|path| path.exists()));
    found.ok_or_else(|| format!("{setting} is needed, since this system has no default CA bundle"))
}
