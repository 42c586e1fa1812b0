//! Tells the requests that a hostile web page can make a browser send.

use std::net::IpAddr;

use hyper::header::{self, AsHeaderName, HeaderMap};
use hyper::http::uri::Authority;

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub fn is_browser(headers: &HeaderMap) -> bool {
    text(headers, header::USER_AGENT)
        .is_some_and(|agent| agent.starts_with("Mozilla/") && !agent.contains("PowerShell/"))
}

/// Whether the request came under a DNS name, which a hostile page can point at this host.
pub fn has_foreign_host(headers: &HeaderMap) -> bool {
    let is_fixed =
        |host: &str| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let authority = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    !authority.is_some_and(|it| is_fixed(it.host()))
}

/// Whether a page of another origin made the request. A proxy may change Host, so the browser's own verdict
/// comes first.
pub fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN)) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(headers, header::HOST),
        (None, None) => false,
    }
}
