//! Where the bucket is.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::BrokerConfig;
use crate::config::error::{ConfigError, quoted};
use crate::config::explicit::ExplicitSettings;
use crate::config::layers::ConfigSource;
use crate::config::provider_url::ProviderUrl;
use crate::config::schema::value::Value;
use crate::config::topic::USES_BUCKET;

pub const BUCKET_URL: &str = "remote.storage.url";
const ENDPOINT: &str = "remote.storage.endpoint";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Google,
    Azure,
}

const SCHEMES: [(&str, Cloud); 3] = [("s3", Cloud::S3), ("gs", Cloud::Google), ("az", Cloud::Azure)];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum BucketUrl {
    Folder(PathBuf),
    Cloud { cloud: Cloud, bucket: String, prefix: String },
}

/// The names of the fields are the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketConfig {
    pub url: BucketUrl,
    pub endpoint: Option<String>,
}

impl TryFrom<String> for BucketUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let expected =
            "expected s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///PATH";
        // The text is not repeated, since it may hold a password or a signature.
        if !text.starts_with("file:") && text.contains(['@', '?']) {
            return Err(format!("{expected}; credentials come from the environment, and not from the URL"));
        }
        let refusal = || format!("{expected}, found {}", quoted(&text));
        let (scheme, rest) = text.split_once("://").ok_or_else(refusal)?;
        if scheme.eq_ignore_ascii_case("file") {
            return rest.starts_with('/').then(|| Self::Folder(rest.into())).ok_or_else(refusal);
        }
        let (_, cloud) =
            SCHEMES.into_iter().find(|(it, _)| scheme.eq_ignore_ascii_case(it)).ok_or_else(refusal)?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
            let hint = format!("{}; the address of a server belongs in {ENDPOINT}", refusal());
            return Err(if bucket.contains(':') { hint } else { refusal() });
        }
        Ok(Self::Cloud { cloud, bucket: bucket.to_owned(), prefix: prefix.trim_matches('/').to_owned() })
    }
}

impl From<BucketUrl> for String {
    fn from(url: BucketUrl) -> Self {
        url.to_string()
    }
}

impl fmt::Display for BucketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(f, "file://{}", path.display()),
            Self::Cloud { cloud, bucket, prefix } => {
                let (scheme, _) = SCHEMES.iter().find(|(_, it)| it == cloud).expect("every cloud is listed");
                write!(f, "{scheme}://{bucket}{}{prefix}", if prefix.is_empty() { "" } else { "/" })
            }
        }
    }
}

impl BucketConfig {
    pub(super) fn from_settings(explicit: &ExplicitSettings) -> Result<Option<Self>, ConfigError> {
        let (url, endpoint) = (explicit.non_empty(BUCKET_URL), explicit.non_empty(ENDPOINT));
        let url =
            url.map(|it| BucketUrl::try_from(it.value.text().to_owned()).map_err(|why| it.invalid(why)));
        let Some(entry) = endpoint else {
            return Ok(url.transpose()?.map(|url| Self { url, endpoint: None }));
        };
        let text = entry.value.text();
        match (url.transpose()?, ProviderUrl::parse(text)) {
            (None | Some(BucketUrl::Folder(_)), _) => {
                Err(entry.invalid(format!("it needs a {BUCKET_URL} such as s3://BUCKET/PREFIX")))
            }
            (Some(url), Ok(ProviderUrl::Web { .. })) if !text.contains('?') => {
                Ok(Some(Self { url, endpoint: Some(text.trim_end_matches('/').to_owned()) }))
            }
            _ => Err(entry.invalid("expected https://HOST:PORT or http://HOST:PORT, without credentials")),
        }
    }
}

impl BrokerConfig {
    /// Topics then use the bucket unless they say otherwise.
    pub fn use_bucket(&mut self, bucket: BucketConfig) {
        if self.bucket.replace(bucket).is_none() {
            self.topic_defaults.0.0.push((ConfigSource::Default, [(USES_BUCKET, Value::Bool(true))].into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_however_its_ends_are_typed() {
        for (typed, clean) in
            [("S3://b/p/q/", "s3://b/p/q"), ("gs://b/", "gs://b"), ("file:///a b", "file:///a b")]
        {
            assert_eq!(BucketUrl::try_from(typed.to_owned()).unwrap().to_string(), clean);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_repeating_a_secret() {
        for bad in [
            "b/p",
            "s3://",
            "ftp://b",
            "file://folder",
            "s3://host:9000/b",
            "s3://key:hush@b",
            "az://c?sig=hush",
        ] {
            let problem = BucketUrl::try_from(bad.to_owned()).unwrap_err();
            assert!(problem.starts_with("expected s3://") && !problem.contains("hush"), "{problem}");
        }
    }
}
