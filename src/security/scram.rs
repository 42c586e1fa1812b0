//! SCRAM's four messages (RFC 5802), as Kafka speaks them.
//!
//! No general library fits: Kafka does not normalise names or passwords, and takes a last nonce that only
//! ends with its own, which librdkafka before 2.6.1 relies on.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::credential::{Credential, Hash, ITERATIONS, Users};
use super::sasl::LoginError;

const NO_BINDING: &str = "n,,";
/// A broker that asked for more could keep a client busy for minutes.
const MAX_CLIENT_ITERATIONS: u32 = 1 << 20;

/// The broker's side, between its two answers.
pub struct Challenge {
    hash: Hash,
    user: String,
    credential: Credential,
    binding: String,
    nonce: String,
    transcript: String,
}

impl Challenge {
    /// Also returns the answer to `first`.
    pub(super) fn new(
        hash: Hash,
        first: &str,
        users: &Users,
        random: u128,
        decoy_secret: u128,
    ) -> Result<(Self, String), LoginError> {
        let mut parts = first.splitn(3, ',');
        let (Some("n" | "y"), Some(acts_as), Some(bare)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(LoginError::Malformed);
        };
        let [name, nonce] = fields(bare, ["n=", "r="]).ok_or(LoginError::Malformed)?;
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(name) {
            return Err(LoginError::OtherIdentity);
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let decoy = Credential::decoy(hash, &user, decoy_secret);
        let credential = users.get(&user).and_then(|own| own.get(&hash)).cloned().unwrap_or(decoy);
        let nonce = format!("{nonce}{random:032x}");
        let answer = format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt), credential.iterations);
        let (binding, transcript) =
            (STANDARD.encode(&first[..first.len() - bare.len()]), format!("{bare},{answer}"));
        Ok((Self { hash, user, credential, binding, nonce, transcript }, answer))
    }

    /// The user, and the broker's own proof.
    pub(super) fn conclude(self, last: &str) -> Result<(String, String), LoginError> {
        let (unproven, proof) = last.rsplit_once(",p=").ok_or(LoginError::Malformed)?;
        let [binding, nonce] = fields(unproven, ["c=", "r="]).ok_or(LoginError::Malformed)?;
        let proof = STANDARD.decode(proof).map_err(|_| LoginError::Malformed)?;
        let transcript = format!("{},{unproven}", self.transcript);
        let signature = self.hash.mac(&self.credential.stored_key, transcript.as_bytes());
        let is_this_exchange =
            binding == self.binding && nonce.ends_with(&self.nonce) && proof.len() == signature.len();
        if !(is_this_exchange && self.credential.fits(self.hash, &xor(&proof, &signature))) {
            return Err(LoginError::Refused);
        }
        Ok((self.user, server_proof(self.hash, &self.credential, &transcript)))
    }
}

/// A client's side.
pub struct Attempt {
    hash: Hash,
    nonce: String,
    bare: String,
}

/// What a broker that has the user's credential will say last.
pub struct ServerProof(String);

impl Attempt {
    /// Also returns the first message.
    pub fn new(hash: Hash, user: &str, nonce: String) -> (Self, String) {
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let first = format!("{NO_BINDING}{bare}");
        (Self { hash, nonce, bare }, first)
    }

    /// The last message, or `None` if `challenge` is none that a sound broker sends.
    pub fn answer(self, challenge: &[u8], password: &str) -> Option<(String, ServerProof)> {
        let challenge = str::from_utf8(challenge).ok()?;
        let [nonce, salt, iterations] = fields(challenge, ["r=", "s=", "i="])?;
        let iterations = iterations
            .parse()
            .ok()
            .filter(|count| (*ITERATIONS.start()..=MAX_CLIENT_ITERATIONS).contains(count))?;
        let salt = STANDARD.decode(salt).ok().filter(|_| nonce.starts_with(&self.nonce))?;
        let salted = self.hash.salt_password(password.as_bytes(), &salt, iterations);
        let credential = Credential::unchecked(self.hash, &salted, &salt, iterations);
        let unproven = format!("c={},r={nonce}", STANDARD.encode(NO_BINDING));
        let transcript = format!("{},{challenge},{unproven}", self.bare);
        let proof = xor(
            &self.hash.client_key(&salted),
            &self.hash.mac(&credential.stored_key, transcript.as_bytes()),
        );
        Some((
            format!("{unproven},p={}", STANDARD.encode(proof)),
            ServerProof(server_proof(self.hash, &credential, &transcript)),
        ))
    }
}

impl ServerProof {
    pub fn is(&self, said: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(said).into()
    }
}

fn server_proof(hash: Hash, credential: &Credential, transcript: &str) -> String {
    format!("v={}", STANDARD.encode(hash.mac(&credential.server_key, transcript.as_bytes())))
}

/// The first fields, which must have these names. Extensions after them are passed over.
fn fields<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(field, name)| field.strip_prefix(name));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(one, other)| one ^ other).collect()
}
