//! As much of HTTP/1.1 as a port needs that takes one GET on each connection.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};

use crate::config::Secret;
use crate::io::Stream;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// The page can load nothing but its own files, so text that slipped into it could still not run.
const HEADERS: &str = "Connection: close\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; frame-ancestors 'none'\r\n";

pub struct Head {
    pub path: String,
    pub wants_body: bool,
    pub login: Option<(String, Secret)>,
}

#[derive(Clone, Copy)]
pub enum Status {
    Ok,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    NotAllowed,
    TooLarge,
    Unavailable,
}

pub struct Response {
    status: Status,
    kind: &'static str,
    body: Bytes,
}

/// `None` if the client goes away first.
pub async fn read_head(stream: &Stream) -> Option<Result<Head, Response>> {
    let mut arrived = BytesMut::with_capacity(MAX_HEAD_BYTES);
    while arrived.len() < MAX_HEAD_BYTES {
        stream.readable().await.ok()?;
        if stream.try_read(&mut arrived).ok()? == Some(0) {
            return None;
        }
        if let Some(outcome) = parse(&arrived).transpose() {
            return Some(outcome);
        }
    }
    Some(Err(Response::plain(Status::TooLarge, &format!("a request may have {MAX_HEAD_BYTES} bytes"))))
}

/// `None` while more is needed.
pub fn parse(bytes: &[u8]) -> Result<Option<Head>, Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let progress = request
        .parse(bytes)
        .map_err(|error| Response::plain(Status::BadRequest, &format!("this is not HTTP/1: {error}")))?;
    let Some((method, target)) = request.method.zip(request.path).filter(|_| progress.is_complete()) else {
        return Ok(None);
    };
    if !matches!(method, "GET" | "HEAD") {
        return Err(Response::plain(Status::NotAllowed, "this port only reports"));
    }
    let authorization =
        request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("authorization"));
    Ok(Some(Head {
        path: target.split_once('?').map_or(target, |(path, _)| path).to_owned(),
        wants_body: method == "GET",
        login: authorization.and_then(|header| basic_login(header.value)),
    }))
}

fn basic_login(value: &[u8]) -> Option<(String, Secret)> {
    let (_, encoded) = str::from_utf8(value)
        .ok()?
        .split_once(' ')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    decoded.split_once(':').map(|(user, password)| (user.to_owned(), Secret(password.to_owned())))
}

impl Response {
    pub fn of(kind: &'static str, body: impl Into<Bytes>) -> Self {
        Self { status: Status::Ok, kind, body: body.into() }
    }

    pub fn plain(status: Status, text: &str) -> Self {
        Self { status, ..Self::of("text/plain; charset=utf-8", format!("{text}\n")) }
    }

    pub fn into_chunks(self, has_body: bool) -> Vec<Bytes> {
        let status = match self.status {
            Status::Ok => "200 OK",
            Status::BadRequest => "400 Bad Request",
            Status::Unauthorized => {
                "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"ringlane\", charset=\"UTF-8\""
            }
            Status::Forbidden => "403 Forbidden",
            Status::NotFound => "404 Not Found",
            Status::NotAllowed => "405 Method Not Allowed\r\nAllow: GET, HEAD",
            Status::TooLarge => "431 Request Header Fields Too Large",
            Status::Unavailable => "503 Service Unavailable",
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{HEADERS}\r\n",
            self.kind,
            self.body.len()
        );
        [head.into()].into_iter().chain(Some(self.body).filter(|body| has_body && !body.is_empty())).collect()
    }
}

impl From<Result<String, String>> for Response {
    fn from(verdict: Result<String, String>) -> Self {
        verdict.map_or_else(
            |cause| Self::plain(Status::Unavailable, &cause),
            |text| Self::plain(Status::Ok, &text),
        )
    }
}
