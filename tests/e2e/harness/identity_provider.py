"""An OpenID Connect provider on loopback: a key set, and tokens by the client credentials grant."""

import base64
import json
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from harness import fresh_name

ISSUER, AUDIENCE, SECRET = "https://issuer.test", "ringlane", "s3cret"
NEW_KEY = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS384": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class Key:
    def __init__(self, algorithm="ES256"):
        self.algorithm, self.id, self.private = algorithm, fresh_name(), NEW_KEY[algorithm]()

    def public(self):
        jwk = jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.private.public_key(), as_dict=True)
        if self.algorithm == "PS384":
            # With the leading zero that Java's providers write.
            jwk["n"] = jwt.utils.base64url_encode(b"\0" + jwt.utils.base64url_decode(jwk["n"])).decode()
        return jwk | {"kid": self.id, "alg": self.algorithm, "use": "sig"}

    def token(self, user="ada", seconds=600, **overrides):
        """An override of None leaves its claim out."""
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": user, "exp": time.time() + seconds} | overrides
        payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
        return jwt.api_jws.encode(payload, self.private, self.algorithm, {"kid": self.id})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.key_fetches += 1
        self._answer(503 if self.server.is_down else 200, {"keys": [it.public() for it in self.server.keys]})

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        user, secret = base64.b64decode(self.headers["Authorization"].split()[1]).decode().split(":")
        if (secret, form["grant_type"]) != (SECRET, ["client_credentials"]):
            return self._answer(401, {"error": "invalid_client"})
        self.server.scopes += form.get("scope", [""])
        seconds = -600 if self.path == "/expired" else self.server.token_seconds
        key = Key() if self.path == "/invalid" else self.server.keys[0]
        return self._answer(200, {"access_token": key.token(user, seconds), "expires_in": seconds})

    def _answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class IdentityProvider(ThreadingHTTPServer):
    """Serves https if it is given a certificate. `scopes` has an entry for each token that it issued.

    The token endpoints `/expired` and `/invalid` give tokens that a broker must refuse.
    """

    def __init__(self, identity=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.keys, self.is_down, self.key_fetches, self.scopes = [Key()], False, 0, []
        self.token_seconds = 600
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.server_port}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.pem, identity.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def broker_settings(self):
        return {
            "listeners": "SASL_PLAINTEXT://:0",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": f"{self.url}/keys",
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.expected.audience": f"other,{AUDIENCE}",
        }

    def client_settings(self, user="ada", secret=SECRET):
        return {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"{self.url}/token",
            "sasl.oauthbearer.client.id": user,
            "sasl.oauthbearer.client.secret": secret,
        }
