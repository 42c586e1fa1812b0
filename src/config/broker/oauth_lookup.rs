//! Reads a listener's OAUTHBEARER settings.

use std::time::Duration;

use super::listener_security::ListenerLookup;
use super::oauth::{JwksConfig, OAuthConfig};
use crate::config::error::{ConfigError, quoted};
use crate::config::provider_url::ProviderUrl;
use crate::config::schema::value::items;

impl ListenerLookup<'_> {
    pub(super) fn oauth(&self, warnings: &mut Vec<String>) -> Result<OAuthConfig, ConfigError> {
        let optional = |key| {
            self.override_of(key).or_else(|| self.explicit.get(key)).filter(|it| !it.value.text().is_empty())
        };
        // Without an issuer and an audience, any token of the provider would do, whoever it was meant for.
        let required = |key| {
            optional(key).ok_or_else(|| {
                self.cause
                    .invalid(format!("OAUTHBEARER on the listener {} needs {key}", quoted(self.names[0])))
            })
        };
        let entry = required("sasl.oauthbearer.jwks.endpoint.url")?;
        let url = ProviderUrl::parse(entry.value.text()).map_err(|problem| entry.invalid(problem))?;
        let warning =
            format!("INSECURE: whoever can change the traffic from {url} can log in as anyone; use https");
        if url.is_exposed() && !warnings.contains(&warning) {
            warnings.push(warning);
        }
        let ms = |key| Duration::from_millis(self.value(key).number());
        Ok(OAuthConfig {
            jwks: JwksConfig {
                url,
                ca: optional("https.ca.location").map(|it| it.value.text().into()),
                refresh_interval: ms("sasl.oauthbearer.jwks.endpoint.refresh.ms"),
                retry_interval: ms("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"),
            },
            issuer: required("sasl.oauthbearer.expected.issuer")?.value.text().to_owned(),
            audiences: items(required("sasl.oauthbearer.expected.audience")?.value.text())
                .map(str::to_owned)
                .collect(),
            user_claim: self.value("sasl.oauthbearer.sub.claim.name").text().to_owned(),
            clock_skew: Duration::from_secs(self.value("sasl.oauthbearer.clock.skew.seconds").number()),
        })
    }
}
