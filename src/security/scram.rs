//! SCRAM's four messages (RFC 5802), as Kafka speaks them.
//!
//! A general SCRAM library would not work. Kafka does not normalise names or passwords, and it accepts a
//! final nonce that merely ends with the server's, which librdkafka before 2.6.1 relies on.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::credential::{SCRAM_ITERATIONS, ScramCredential, ScramHash, ScramUsers};
use super::error::AuthenticationError;

const NO_CHANNEL_BINDING: &str = "n,,";
/// A broker that asked for more could keep a client busy for minutes.
const MAX_CLIENT_ITERATIONS: u32 = 1 << 20;

/// The broker's state between the server-first and server-final messages.
pub struct ScramServer {
    hash: ScramHash,
    user: String,
    credential: ScramCredential,
    binding: String,
    nonce: String,
    auth_message: String,
}

impl ScramServer {
    /// Takes the client-first message, and also returns the server-first message.
    pub(super) fn new(
        hash: ScramHash,
        client_first: &str,
        users: &ScramUsers,
        random: u128,
        decoy_secret: u128,
    ) -> Result<(Self, String), AuthenticationError> {
        let mut parts = client_first.splitn(3, ',');
        let (Some("n" | "y"), Some(authorization_id), Some(client_first_bare)) =
            (parts.next(), parts.next(), parts.next())
        else {
            return Err(AuthenticationError::Malformed);
        };
        let [name, nonce] = fields(client_first_bare, ["n=", "r="]).ok_or(AuthenticationError::Malformed)?;
        if !authorization_id.is_empty() && authorization_id.strip_prefix("a=") != Some(name) {
            return Err(AuthenticationError::AuthorizationIdMismatch);
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let decoy = ScramCredential::decoy(hash, &user, decoy_secret);
        let credential = users.get(&user).and_then(|own| own.get(&hash)).cloned().unwrap_or(decoy);
        let nonce = format!("{nonce}{random:032x}");
        let server_first =
            format!("r={nonce},s={},i={}", STANDARD.encode(&credential.salt), credential.iterations);
        let (binding, auth_message) = (
            STANDARD.encode(&client_first[..client_first.len() - client_first_bare.len()]),
            format!("{client_first_bare},{server_first}"),
        );
        Ok((Self { hash, user, credential, binding, nonce, auth_message }, server_first))
    }

    /// Returns the authenticated user's name, and the server-final message.
    pub(super) fn verify_client_final(
        self,
        client_final: &str,
    ) -> Result<(String, String), AuthenticationError> {
        let (without_proof, proof) = client_final.rsplit_once(",p=").ok_or(AuthenticationError::Malformed)?;
        let [binding, nonce] = fields(without_proof, ["c=", "r="]).ok_or(AuthenticationError::Malformed)?;
        let proof = STANDARD.decode(proof).map_err(|_| AuthenticationError::Malformed)?;
        let auth_message = format!("{},{without_proof}", self.auth_message);
        let signature = self.hash.mac(&self.credential.stored_key, auth_message.as_bytes());
        let is_this_exchange =
            binding == self.binding && nonce.ends_with(&self.nonce) && proof.len() == signature.len();
        if !(is_this_exchange && self.credential.matches(self.hash, &xor(&proof, &signature))) {
            return Err(AuthenticationError::InvalidCredentials);
        }
        Ok((self.user, server_proof(self.hash, &self.credential, &auth_message)))
    }
}

/// The client's side of the exchange.
pub struct ScramClient {
    hash: ScramHash,
    nonce: String,
    client_first_bare: String,
}

/// The server-final message that is expected from a broker that knows the user's credential.
pub struct ServerProof(String);

impl ScramClient {
    /// Also returns the client-first message.
    pub fn new(hash: ScramHash, user: &str, nonce: String) -> (Self, String) {
        let client_first_bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let client_first = format!("{NO_CHANNEL_BINDING}{client_first_bare}");
        (Self { hash, nonce, client_first_bare }, client_first)
    }

    /// Returns the client-final message, or `None` if `challenge` is not a valid server-first message.
    pub fn client_final(self, challenge: &[u8], password: &str) -> Option<(String, ServerProof)> {
        let challenge = str::from_utf8(challenge).ok()?;
        let [nonce, salt, iterations] = fields(challenge, ["r=", "s=", "i="])?;
        let iterations = iterations
            .parse()
            .ok()
            .filter(|count| (*SCRAM_ITERATIONS.start()..=MAX_CLIENT_ITERATIONS).contains(count))?;
        let salt = STANDARD.decode(salt).ok().filter(|_| nonce.starts_with(&self.nonce))?;
        let salted = self.hash.salt_password(password.as_bytes(), &salt, iterations);
        let credential = ScramCredential::unchecked(self.hash, &salted, &salt, iterations);
        let without_proof = format!("c={},r={nonce}", STANDARD.encode(NO_CHANNEL_BINDING));
        let auth_message = format!("{},{challenge},{without_proof}", self.client_first_bare);
        let proof = xor(
            &self.hash.client_key(&salted),
            &self.hash.mac(&credential.stored_key, auth_message.as_bytes()),
        );
        Some((
            format!("{without_proof},p={}", STANDARD.encode(proof)),
            ServerProof(server_proof(self.hash, &credential, &auth_message)),
        ))
    }
}

impl ServerProof {
    pub fn matches(&self, received: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(received).into()
    }
}

fn server_proof(hash: ScramHash, credential: &ScramCredential, auth_message: &str) -> String {
    format!("v={}", STANDARD.encode(hash.mac(&credential.server_key, auth_message.as_bytes())))
}

/// The values of the leading fields, which must have these names. Extensions after them are ignored.
fn fields<'a, const N: usize>(message: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let values = message.split(',').zip(names).map(|(field, name)| field.strip_prefix(name));
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(one, other)| one ^ other).collect()
}
