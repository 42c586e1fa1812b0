//! SCRAM credentials (RFC 5802): the salted keys that are stored in place of a password, and from which it
//! cannot be recovered.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use ring::{digest, hmac, pbkdf2};
use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::config::SaslMechanism;

/// Kafka's bounds.
pub const SCRAM_ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const MAX_NAME_BYTES: usize = 255;
pub const MAX_PASSWORD_BYTES: usize = 4096;
const MAX_SALT_BYTES: usize = 256;

/// The users by name. Each has at least one credential.
pub type ScramUsers = RedBlackTreeMapSync<String, BTreeMap<ScramHash, ScramCredential>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScramHash {
    Sha256 = 1,
    Sha512 = 2,
}

impl ScramHash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// From the protocol's number for a mechanism.
    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == code)
    }

    pub fn of(mechanism: SaslMechanism) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| hash.mechanism() == mechanism)
    }

    pub fn mechanism(self) -> SaslMechanism {
        match self {
            Self::Sha256 => SaslMechanism::ScramSha256,
            Self::Sha512 => SaslMechanism::ScramSha512,
        }
    }

    /// Runs PBKDF2, which takes milliseconds by design.
    pub fn salt_password(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut salted = vec![0; self.size_bytes()];
        pbkdf2::derive(
            self.algorithms().2,
            NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN),
            salt,
            password,
            &mut salted,
        );
        salted
    }

    pub(super) fn mac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().1, key), message).as_ref().to_vec()
    }

    pub(super) fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0, bytes).as_ref().to_vec()
    }

    pub(super) fn client_key(self, salted_password: &[u8]) -> Vec<u8> {
        self.mac(salted_password, b"Client Key")
    }

    fn size_bytes(self) -> usize {
        self.algorithms().0.output_len()
    }

    fn algorithms(self) -> (&'static digest::Algorithm, hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (&digest::SHA256, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (&digest::SHA512, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScramCredential {
    pub iterations: u32,
    pub(super) salt: Vec<u8>,
    pub(super) stored_key: Vec<u8>,
    pub(super) server_key: Vec<u8>,
}

impl ScramCredential {
    pub fn new(
        hash: ScramHash,
        salted_password: &[u8],
        salt: &[u8],
        iterations: u32,
    ) -> Result<Self, String> {
        if !SCRAM_ITERATIONS.contains(&iterations) {
            return Err(format!(
                "a SCRAM credential needs from {} to {} iterations",
                SCRAM_ITERATIONS.start(),
                SCRAM_ITERATIONS.end()
            ));
        }
        if !(1..=MAX_SALT_BYTES).contains(&salt.len()) || salted_password.is_empty() {
            return Err(format!(
                "a credential needs a salted password, and a salt of 1 to {MAX_SALT_BYTES} bytes"
            ));
        }
        Ok(Self::unchecked(hash, salted_password, salt, iterations))
    }

    /// Builds a credential from keys that another broker stored. Returns `None` unless they are valid for
    /// `hash`.
    pub fn from_keys(
        hash: ScramHash,
        salt: &[u8],
        [stored_key, server_key]: [&[u8]; 2],
        iterations: u32,
    ) -> Option<Self> {
        let (salt, stored_key, server_key) = (salt.to_vec(), stored_key.to_vec(), server_key.to_vec());
        let is_valid = [stored_key.len(), server_key.len()] == [hash.size_bytes(); 2]
            && (1..=MAX_SALT_BYTES).contains(&salt.len())
            && SCRAM_ITERATIONS.contains(&iterations);
        is_valid.then_some(Self { iterations, salt, stored_key, server_key })
    }

    pub(super) fn unchecked(hash: ScramHash, salted_password: &[u8], salt: &[u8], iterations: u32) -> Self {
        let (stored_key, server_key) =
            (hash.digest(&hash.client_key(salted_password)), hash.mac(salted_password, b"Server Key"));
        Self { iterations, salt: salt.to_vec(), stored_key, server_key }
    }

    /// A credential that looks real but matches no password, so that an unauthenticated client cannot tell
    /// which users exist.
    pub(super) fn decoy(hash: ScramHash, user: &str, secret: u128) -> Self {
        let salt = hash.mac(&secret.to_be_bytes(), user.as_bytes())[..size_of::<u128>()].to_vec();
        Self {
            iterations: *SCRAM_ITERATIONS.start(),
            salt,
            stored_key: vec![0; hash.size_bytes()],
            server_key: Vec::new(),
        }
    }

    pub(super) fn matches(&self, hash: ScramHash, client_key: &[u8]) -> bool {
        hash.digest(client_key).ct_eq(&self.stored_key).into()
    }
}

impl fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

/// The secret from which the salts of nonexistent users are derived. No client may learn it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecoySecret(pub u128);

impl fmt::Debug for DecoySecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

pub fn check_user_name(name: &str) -> Result<(), String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(format!("a user's name has from 1 to {MAX_NAME_BYTES} bytes")),
    }
}

pub fn check_password(password: &str) -> Result<(), String> {
    match password.len() {
        1..=MAX_PASSWORD_BYTES if !password.contains('\0') => Ok(()),
        _ => Err(format!("a password must have 1 to {MAX_PASSWORD_BYTES} bytes, and no NUL")),
    }
}
