//! The address of an identity provider's keys or tokens.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use hyper::Uri;

use super::error::quoted;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProviderUrl {
    File(PathBuf),
    Web { url: String, host: String, is_https: bool },
}

impl ProviderUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("file:") {
            return Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        let uri = text.parse::<Uri>().unwrap_or_default();
        match (uri.scheme_str(), uri.authority()) {
            // It would appear in logs and in DescribeConfigs.
            (_, Some(authority)) if authority.as_str().contains('@') => {
                Err("a URL may not hold a password".to_owned())
            }
            (Some(scheme @ ("http" | "https")), Some(authority)) => Ok(Self::Web {
                url: text.to_owned(),
                host: authority.host().to_owned(),
                is_https: scheme == "https",
            }),
            _ => Err(format!("expected an https, http or file URL, found {}", quoted(text))),
        }
    }

    /// Whether requests cross a network unencrypted.
    pub fn is_exposed(&self) -> bool {
        let is_loopback = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
        };
        matches!(self, Self::Web { host, is_https: false, .. } if !is_loopback(host))
    }
}

impl fmt::Display for ProviderUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file:{}", path.display()),
            Self::Web { url, .. } => url.fmt(f),
        }
    }
}
