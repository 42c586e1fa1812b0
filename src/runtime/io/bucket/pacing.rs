//! Hashes and sends an upload in short steps, and offers the core to other threads between them.
//!
//! The kernel completes a shard's writes in a worker thread. That thread may wait for a whole scheduler tick behind one
//! that works through a segment in one go, and producers wait with it.

use std::thread;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{TryStreamExt, stream};
use http_body_util::BodyExt;
use object_store::client::{
    CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, HttpError, HttpErrorKind, HttpRequest,
    HttpResponse, HttpResponseBody, HttpService, Signer, SigningAlgorithm,
};
use object_store::{Error, Result};
use ring::{digest, hmac};

/// About 0.1 ms of work.
const STEP_BYTES: usize = 128 << 10;

fn steps(mut bytes: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| {
            thread::yield_now();
            bytes.split_to(STEP_BYTES.min(bytes.len()))
        })
    })
}

#[derive(Debug)]
pub struct PacedClient(pub reqwest::Client);

#[async_trait]
impl HttpService for PacedClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.body().content_length() <= STEP_BYTES {
            return self.0.call(request).await;
        }
        let request = request.map(|body| {
            let chunks =
                body.into_data_stream().map_ok(|chunk| stream::iter(steps(chunk).map(Ok::<_, HttpError>)));
            reqwest::Body::wrap_stream(chunks.try_flatten())
        });
        let response = self.0.execute(request.try_into().map_err(classify)?).await.map_err(classify)?;
        Ok(hyper::Response::from(response).map(|body| HttpResponseBody::new(body.map_err(classify))))
    }
}

/// `object_store` repeats an interrupted request only if that is safe.
fn classify(error: reqwest::Error) -> HttpError {
    let kind = if error.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Interrupted };
    HttpError::new(kind, error.without_url())
}

/// What a request to S3 is signed with.
#[derive(Debug)]
pub struct PacedCrypto;

struct Sha256(digest::Context, Option<digest::Digest>);
struct HmacSha256(hmac::Context, Option<hmac::Tag>);

impl CryptoProvider for PacedCrypto {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return Err(unsupported(algorithm)) };
        Ok(Box::new(Sha256(digest::Context::new(&digest::SHA256), None)))
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return Err(unsupported(algorithm)) };
        Ok(Box::new(HmacSha256(hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret)), None)))
    }

    fn sign(&self, algorithm: SigningAlgorithm, _pem: &[u8]) -> Result<Box<dyn Signer>> {
        Err(unsupported(algorithm))
    }
}

fn unsupported(algorithm: impl std::fmt::Debug) -> Error {
    Error::NotSupported { source: format!("S3 does not sign with {algorithm:?}").into() }
}

impl DigestContext for Sha256 {
    fn update(&mut self, data: &[u8]) {
        for step in data.chunks(STEP_BYTES) {
            self.0.update(step);
            thread::yield_now();
        }
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok((*self.1.insert(self.0.clone().finish())).as_ref())
    }
}

impl HmacContext for HmacSha256 {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok((*self.1.insert(self.0.clone().sign())).as_ref())
    }
}
