//! HTTP/1.1 on a shard, by hyper. A connection carries one request.

mod stream;

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use stream::HttpStream;

use super::operation::Credentials;
use super::socket;
use crate::config::Secret;
use crate::runtime::io::{Stream, unless};
use crate::shard::Shard;

const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// The page may load only its own files, so injected text could not run as a script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// Reads one request, sends the response from `respond`, and closes the connection.
pub async fn serve(shard: &Shard, stream: &Stream, respond: impl AsyncFn(Request) -> Response) {
    let has_head = Cell::new(false);
    let service = service_fn(|request| {
        has_head.set(true);
        async { Ok::<_, Infallible>(respond(request).await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        // Otherwise hyper would copy the body too.
        .writev(true)
        .serve_connection(HttpStream::new(shard, stream), service);
    let head_is_late = async {
        shard.io.sleep(HEAD_TIMEOUT).await;
        if has_head.get() {
            std::future::pending::<()>().await;
        }
    };
    // hyper also responds to a request that it cannot parse, so an error needs the same lingering close.
    if unless(head_is_late, connection).await.is_some() {
        socket::finish(shard, stream).await;
    }
}

pub fn ok(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    ];
    headers.into_iter().fold(Response::new(Full::new(body.into())), with_header)
}

pub fn text(status: StatusCode, text: &str) -> Response {
    let mut response = ok("text/plain; charset=utf-8", format!("{text}\n"));
    *response.status_mut() = status;
    response
}

pub fn with_header(mut response: Response, (name, value): (HeaderName, &'static str)) -> Response {
    response.headers_mut().append(name, HeaderValue::from_static(value));
    response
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
