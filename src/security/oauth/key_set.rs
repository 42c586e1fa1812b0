//! Reads a provider's JSON Web Key Set.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use serde::Deserialize;

/// A token without a key id is tried against each key.
const MAX_KEYS: usize = 100;

pub struct SigningKey {
    pub(super) id: Option<String>,
    /// The only algorithm that the key is for, if the provider names one.
    pub(super) algorithm: Option<String>,
    pub(super) key: DecodingKey,
}

pub fn parse_key_set(body: &[u8]) -> Result<Vec<SigningKey>, String> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<serde_json::Value>,
    }
    let set: KeySet = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
        .map_err(|cause| format!("it is not a JSON Web Key Set: {cause}"))?;
    // Providers also list keys for encryption, and of types that are not supported here.
    let keys: Vec<_> = set.keys.into_iter().filter_map(signing_key).collect();
    match keys.len() {
        1..=MAX_KEYS => Ok(keys),
        count => Err(format!("it has {count} public signing keys, not 1 to {MAX_KEYS}")),
    }
}

fn signing_key(json: serde_json::Value) -> Option<SigningKey> {
    let jwk @ Jwk { common, algorithm } = &serde_json::from_value(json).ok()?;
    // Whoever can read a symmetric key could sign with it.
    let is_usable = !matches!(algorithm, AlgorithmParameters::OctetKey(_))
        && common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
    let key = match algorithm {
        // Java writes the modulus with a leading zero, which ring refuses.
        AlgorithmParameters::RSA(rsa) => {
            let (n, e) = (URL_SAFE_NO_PAD.decode(&rsa.n).ok()?, URL_SAFE_NO_PAD.decode(&rsa.e).ok()?);
            Some(DecodingKey::from_rsa_raw_components(n.strip_prefix(&[0]).unwrap_or(&n), &e))
        }
        _ => DecodingKey::from_jwk(jwk).ok(),
    };
    Some(SigningKey {
        id: common.key_id.clone(),
        algorithm: common.key_algorithm.map(|it| it.to_string()),
        key: key.filter(|_| is_usable)?,
    })
}
