//! HTTP/1.1 on a shard, by hyper.

pub mod body;
pub mod browser;
pub mod login;
mod stream;

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use stream::HttpStream;

use super::socket;
use crate::runtime::io::{Signal, Stream, unless};
use crate::shard::Shard;

const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// The page may load only its own files, so injected text could not run as a script.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Full<Bytes>>;

/// Sends the responses from `respond`, and closes the connection. Without `keep_alive`, it carries one request.
/// Otherwise it lasts until it has been idle for that long, or the broker stops.
pub async fn serve(
    shard: &Shard,
    stream: &Stream,
    keep_alive: Option<Duration>,
    respond: impl AsyncFn(Request) -> Response,
) {
    // `None` while a request is served.
    let (head_due, responded) = (Cell::new(Some(shard.io.now() + HEAD_TIMEOUT)), Signal::default());
    let service = service_fn(|request| {
        head_due.set(None);
        async {
            let response = respond(request).await;
            head_due.set(keep_alive.map(|max_idle| shard.io.now() + max_idle));
            responded.raise();
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .keep_alive(keep_alive.is_some())
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .max_header_size(MAX_HEAD_BYTES)
        // Otherwise hyper would copy the body too.
        .writev(true)
        .serve_connection(HttpStream::new(shard, stream), service);
    let head_is_late = async {
        loop {
            match head_due.get().map(|due| due.saturating_duration_since(shard.io.now())) {
                Some(Duration::ZERO) => return,
                Some(left) => shard.io.sleep(left.min(HEAD_TIMEOUT)).await,
                None => responded.listen().await,
            }
        }
    };
    let served = async {
        let mut connection = pin!(connection);
        if keep_alive.is_none() {
            drop(connection.await);
        } else if unless(shard.stopping.wait(), connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            shard.io.timeout(HEAD_TIMEOUT, connection).await;
        }
    };
    // hyper also responds to a request that it cannot parse, so an error needs the same lingering close.
    if unless(head_is_late, served).await.is_some() {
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
