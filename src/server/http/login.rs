//! Logs the client of an HTTP request in, with its listener's SASL mechanisms.

use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use crate::api::{ClientInfo, Services};
use crate::config::{ListenerConfig, SaslMechanism, Secret};
use crate::server::operation::{Credentials, OperationSession};

/// The mechanisms that HTTP can carry, each with its `WWW-Authenticate` header and its description.
const CHALLENGES: [(SaslMechanism, &str, &str); 2] = [
    (SaslMechanism::Plain, r#"Basic realm="ringlane", charset="UTF-8""#, "a user's name and password"),
    (SaslMechanism::OAuthBearer, r#"Bearer realm="ringlane""#, "a valid bearer token"),
];

pub struct LoginRefusal {
    pub status: StatusCode,
    pub message: String,
    challenges: Vec<&'static str>,
}

impl LoginRefusal {
    pub fn add_challenges<B>(&self, mut response: Response<B>) -> Response<B> {
        for challenge in &self.challenges {
            response.headers_mut().append(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        }
        response
    }
}

/// On success, `client` has its principal.
pub async fn log_in(
    services: &Rc<Services>,
    listener: &ListenerConfig,
    client: &Rc<ClientInfo>,
    authorization: Option<&HeaderValue>,
) -> Result<(), LoginRefusal> {
    if client.is_authenticated() {
        return Ok(());
    }
    let offered =
        CHALLENGES.into_iter().filter(|(mechanism, ..)| listener.security.mechanisms.contains(mechanism));
    let ((challenges, wanted), name): ((Vec<_>, Vec<_>), _) = (
        offered.map(|(_, challenge, wanted)| (challenge, wanted)).unzip(),
        listener.name.to_ascii_lowercase(),
    );
    if challenges.is_empty() {
        let message = format!(
            "HTTP Basic authentication would send the password unencrypted, which no other listener allows; set \
             {name}.security.protocol to SASL_SSL, or to SASL_PLAINTEXT to allow that"
        );
        return Err(LoginRefusal { status: StatusCode::FORBIDDEN, message, challenges });
    }
    if let Some(credentials) = authorization.and_then(|it| credentials(it.as_bytes()))
        && let Err(error) =
            OperationSession::new(services.clone(), client.clone()).authenticate(&credentials).await
    {
        tracing::warn!(
            "authentication on the {name} port from {} failed: {}",
            client.address,
            error.message()
        );
    }
    let message = || format!("this needs {}", wanted.join(", or "));
    client.is_authenticated().then_some(()).ok_or_else(|| LoginRefusal {
        status: StatusCode::UNAUTHORIZED,
        message: message(),
        challenges,
    })
}

/// Reads an `Authorization` header of the Basic or the Bearer scheme.
pub fn credentials(value: &[u8]) -> Option<Credentials> {
    let (scheme, rest) = str::from_utf8(value).ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(Credentials::Token(Secret(rest.trim().to_owned()))),
        "basic" => {
            let decoded = String::from_utf8(STANDARD.decode(rest.trim()).ok()?).ok()?;
            let (user, password) = decoded.split_once(':')?;
            Some(Credentials::Password(user.to_owned(), Secret(password.to_owned())))
        }
        _ => None,
    }
}
