//! The identity and authentication state of a client, whether it uses the Kafka listener, the JSON listener
//! or the in-process API.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::FatalRequestError;
use crate::config::{HostPort, ListenerSecurity, OAuthConfig, PlainUsers, SaslMechanism};
use crate::protocol::types::NodeId;
use crate::runtime::io::Instant;
use crate::security::oauth::MAX_TOKEN_BYTES;
use crate::security::quota::Quotas;
use crate::security::tls::CertificateUser;
use crate::security::{ANONYMOUS, SaslExchange, principal_of};
use crate::shard::Shard;

const MAX_PRE_AUTH_BYTES: usize = 16 << 10;
const NODE_PREFIX: &str = "node-";
const QUOTA_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct ClientInfo {
    pub address: IpAddr,
    /// This broker's address, as advertised to this client.
    pub advertised: HostPort,
    /// The listener whose addresses are advertised for the other brokers. `None` means each broker's first.
    pub listener: Option<String>,
    /// The client is the program that embeds the broker. It can read the broker's files anyway, so no ACL or
    /// quota applies.
    pub is_in_process: bool,
    pub has_certificate: bool,
    /// The client is the console, acting for a user. It reaches the nodes by their ids, and not by their listeners.
    pub is_delegated: bool,
    /// The SASL mechanisms of the listener. Empty if it does not use SASL.
    pub(in crate::api) mechanisms: Vec<SaslMechanism>,
    pub(in crate::api) session_lifetimes_ms: [u64; 4],
    pub(in crate::api) oauth: Option<Arc<OAuthConfig>>,
    pub(in crate::api) plain_users: PlainUsers,
    /// `None` until the client has authenticated.
    pub(in crate::api) principal: RefCell<Option<String>>,
    /// From [`CertificateUser::legacy_name`].
    pub(in crate::api) legacy_principal: Option<String>,
    pub(in crate::api) sasl: RefCell<SaslState>,
    pub(in crate::api) pause: RefCell<Option<ThrottlePeriod>>,
}

/// A user who has logged in, on whose behalf requests may be made on any node.
#[derive(Clone, Serialize, Deserialize)]
pub struct DelegatedUser {
    pub principal: String,
    legacy_principal: Option<String>,
    address: IpAddr,
}

/// The progress of a connection's SASL authentication.
#[derive(Default)]
pub(in crate::api) struct SaslState {
    pub exchange: Option<SaslExchange>,
    /// After a version 0 SaslHandshake, tokens arrive raw, not inside SaslAuthenticate requests.
    pub has_raw_tokens: bool,
    /// The session lifetime for the mechanism of the last handshake. 0 means that the session never expires.
    pub lifetime_ms: u64,
    pub expires_at: Option<Instant>,
    /// Why authentication failed. The connection is closed once the client has been told.
    pub failure: Option<String>,
}

/// A period in which the client's connection is not read, because it exceeded its quota.
pub(in crate::api) struct ThrottlePeriod {
    pub until: Instant,
    /// The quotas that caused it. Throttling ends early if they change.
    pub quotas: Quotas,
}

impl ClientInfo {
    /// On a listener with SASL mechanisms, the principal comes from SASL alone and never from the
    /// certificate.
    pub fn remote(
        address: IpAddr,
        (listener, advertised): (Option<String>, HostPort),
        ListenerSecurity { mechanisms, session_lifetimes_ms, oauth, plain_users, .. }: &ListenerSecurity,
        user: Option<CertificateUser>,
    ) -> Self {
        let (has_certificate, user) = (user.is_some(), user.filter(|_| mechanisms.is_empty()));
        let principal = user.as_ref().map_or(ANONYMOUS.to_owned(), |user| principal_of(&user.name));
        Self {
            address,
            advertised,
            listener,
            is_in_process: false,
            is_delegated: false,
            principal: RefCell::new(mechanisms.is_empty().then_some(principal)),
            legacy_principal: user.and_then(|user| user.legacy_name).as_deref().map(principal_of),
            has_certificate,
            mechanisms: mechanisms.clone(),
            session_lifetimes_ms: *session_lifetimes_ms,
            oauth: oauth.clone(),
            plain_users: plain_users.clone(),
            sasl: RefCell::default(),
            pause: RefCell::default(),
        }
    }

    pub fn in_process(advertised: HostPort) -> Rc<Self> {
        Rc::new(Self {
            is_in_process: true,
            ..Self::remote(Ipv4Addr::LOCALHOST.into(), (None, advertised), &ListenerSecurity::default(), None)
        })
    }

    pub fn delegated(user: DelegatedUser, node: NodeId) -> Rc<Self> {
        Rc::new(Self {
            is_delegated: true,
            principal: RefCell::new(Some(user.principal)),
            legacy_principal: user.legacy_principal,
            ..Self::remote(user.address, (None, delegated_address(node)), &ListenerSecurity::default(), None)
        })
    }

    /// `None` until the client has authenticated.
    pub fn delegate(&self) -> Option<DelegatedUser> {
        let principal = self.principal.borrow().clone()?;
        Some(DelegatedUser {
            principal,
            legacy_principal: self.legacy_principal.clone(),
            address: self.address,
        })
    }

    /// The same client before any SASL authentication, since each HTTP request may log in as another user.
    pub fn logged_out(&self) -> Self {
        let principal = self.principal.borrow().clone().filter(|_| self.mechanisms.is_empty());
        Self { principal: RefCell::new(principal), sasl: RefCell::default(), ..self.detach() }
    }

    /// A copy that takes over the SASL state and the throttle.
    pub(in crate::api) fn detach(&self) -> Self {
        Self {
            advertised: self.advertised.clone(),
            listener: self.listener.clone(),
            mechanisms: self.mechanisms.clone(),
            oauth: self.oauth.clone(),
            plain_users: self.plain_users.clone(),
            principal: self.principal.clone(),
            legacy_principal: self.legacy_principal.clone(),
            sasl: RefCell::new(self.sasl.take()),
            pause: RefCell::new(self.pause.take()),
            ..*self
        }
    }

    pub fn is_authenticated(&self) -> bool {
        self.principal.borrow().is_some()
    }

    /// The largest request that the client may send, as long as it has not authenticated.
    pub fn pre_auth_limit(&self) -> Option<usize> {
        let awaits_token =
            || matches!(self.sasl.borrow().exchange, Some(SaslExchange::Started(SaslMechanism::OAuthBearer)));
        // Twice the limit of a token, so that one that is too large gets an answer.
        (!self.is_authenticated())
            .then(|| if awaits_token() { 2 * MAX_TOKEN_BYTES } else { MAX_PRE_AUTH_BYTES })
    }

    pub fn check_authenticated(&self, now: Instant) -> Result<(), FatalRequestError> {
        match self.sasl.borrow().expires_at {
            _ if !self.is_authenticated() => Err(FatalRequestError::NotAuthenticated),
            Some(expires_at) if now >= expires_at => Err(FatalRequestError::SessionExpired),
            _ => Ok(()),
        }
    }

    /// Fails if authentication has failed, since a connection gets only one attempt.
    pub fn check_no_failed_authentication(&self) -> Result<(), FatalRequestError> {
        self.sasl
            .borrow()
            .failure
            .clone()
            .map_or(Ok(()), |cause| Err(FatalRequestError::AuthenticationFailed(cause)))
    }

    pub fn awaits_raw_sasl_token(&self) -> bool {
        let sasl = self.sasl.borrow();
        sasl.has_raw_tokens && sasl.exchange.is_some()
    }

    pub async fn wait_while_throttled(&self, shard: &Shard) {
        let Some(ThrottlePeriod { until, quotas }) = self.pause.take() else { return };
        while shard.io.now() < until && shard.router.borrow().image().policy().quotas.ptr_eq(&quotas) {
            shard.io.sleep(QUOTA_RECHECK_INTERVAL.min(until.saturating_duration_since(shard.io.now()))).await;
        }
    }
}

/// How a node is advertised to a delegated client.
pub fn delegated_address(node: NodeId) -> HostPort {
    HostPort { host: format!("{NODE_PREFIX}{node}"), port: 0 }
}

/// The reverse of [`delegated_address`], from `HOST:PORT`.
pub fn delegated_node(address: &str) -> Option<NodeId> {
    address.strip_prefix(NODE_PREFIX)?.strip_suffix(":0")?.parse().ok().map(NodeId)
}
