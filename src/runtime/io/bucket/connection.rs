//! Configures `object_store` for a URL. Credentials come from each cloud's usual variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ClientOptions, Error, ObjectStore, RetryConfig};
use rustls::{ClientConfig, RootCertStore};

use super::error::cloud_variables;
use super::pacing::{PacedClient, PacedCrypto};
use crate::config::{BucketConfig, BucketUrl, Cloud};
use crate::runtime::io::host::{ca_file, read_small_file};
use crate::security::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The callers try again themselves, and meanwhile show the cause.
const MAX_RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// `object_store`'s own needs a process-wide provider of cryptography, which a library must leave to its program.
#[derive(Debug)]
struct Connector {
    allows_http: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let allows_http = self.allows_http
            || options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|it| it == "true");
        let roots = ca_file(None, "SSL_CERT_FILE")
            .and_then(|path| tls::read_roots(&path, &read_small_file).map_err(|error| error.to_string()));
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(if allows_http {
            roots.unwrap_or_default()
        } else {
            roots.map_err(failed)?
        });
        let versions =
            ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(
                versions.map_err(failed)?.with_root_certificates(trusted).with_no_client_auth(),
            )
            .user_agent(concat!("ringlane/", env!("CARGO_PKG_VERSION")))
            .https_only(!allows_http)
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        client.build().map(|client| HttpClient::new(PacedClient(client))).map_err(failed)
    }
}

fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "setup", source: cause.into() }
}

pub fn connect(BucketConfig { url, endpoint }: &BucketConfig) -> object_store::Result<Arc<dyn ObjectStore>> {
    let (cloud, bucket, prefix) = match url {
        BucketUrl::Cloud { cloud, bucket, prefix } => (cloud, bucket, Path::parse(prefix)?),
        BucketUrl::Folder(path) => {
            // The first write creates the folder. A missing parent is more likely a volume that is not mounted.
            let (parent, name) =
                path.parent().zip(path.file_name()).ok_or_else(|| failed("name a folder"))?;
            let store =
                LocalFileSystem::new_with_prefix(parent)?.with_fsync(true).with_automatic_cleanup(true);
            return Ok(Arc::new(PrefixStore::new(store, Path::parse(name.to_string_lossy())?)));
        }
    };
    if let Some((name, _)) =
        cloud_variables().find(|(_, value)| value.ends_with(['\r', '\n']) && !value.starts_with('{'))
    {
        return Err(failed(format!(
            "the variable {name} ends in a line break; save its file with Unix line endings"
        )));
    }
    let allows_http = endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
    let (connector, endpoint) = (Connector { allows_http }, endpoint.iter());
    let retry =
        RetryConfig { max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
    Ok(match cloud {
        Cloud::S3 => {
            let mut builder = endpoint.fold(AmazonS3Builder::from_env(), |builder, endpoint| {
                builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint)
            });
            let may_use_http =
                builder.get_config_value(&AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
            if !allows_http && may_use_http.is_none_or(|it| it == "false") {
                // TLS protects the payload already, and hashing it would cost more than all the rest.
                builder = builder.with_unsigned_payload(true);
            }
            let builder = builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(connector);
            Arc::new(PrefixStore::new(builder.with_crypto_provider(Arc::new(PacedCrypto)).build()?, prefix))
        }
        Cloud::Google => {
            let builder =
                endpoint.fold(GoogleCloudStorageBuilder::from_env(), |it, url| it.with_base_url(url));
            let builder = builder.with_bucket_name(bucket).with_retry(retry).with_http_connector(connector);
            Arc::new(PrefixStore::new(builder.build()?, prefix))
        }
        Cloud::Azure => {
            let builder =
                endpoint.fold(MicrosoftAzureBuilder::from_env(), |it, url| it.with_endpoint(url.clone()));
            let builder =
                builder.with_container_name(bucket).with_retry(retry).with_http_connector(connector);
            Arc::new(PrefixStore::new(builder.build()?, prefix))
        }
    })
}
