"""Certificates from `openssl`, users and ACLs."""

import hashlib
import os
import ssl
import subprocess
from types import SimpleNamespace

from harness import fresh_name
from harness.errors import Error

ROOT = ("root", "r00t=pass,wörd")
ACLS_ON = {"authorizer.class.name": "StandardAuthorizer", "super.users": "User:root"}
SHA_256, SHA_512 = 1, 2
ANY, MATCH, LITERAL, PREFIXED = 1, 2, 3, 4
DENY, ALLOW = 2, 3
KINDS = {"topic": 2, "group": 3, "cluster": 4, "txn": 5}
OPERATIONS = dict(
    All=2, Read=3, Write=4, Create=5, Delete=6, Alter=7, Describe=8, DescribeConfigs=10, AlterConfigs=11,
    IdempotentWrite=12,
)  # fmt: skip
ELLIPTIC = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


def certificate(directory, subject, *options, kind=ELLIPTIC):
    stem = directory / fresh_name()
    made = SimpleNamespace(pem=stem.with_suffix(".pem"), key=stem.with_suffix(".key"))
    openssl(
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        *kind,
        "-subj",
        subject,
        "-out",
        made.pem,
        "-keyout",
        made.key,
        *options,
    )
    return made


class Authority:
    def __init__(self, directory):
        self.directory, self.own = directory, certificate(directory, f"/CN={fresh_name()}")
        self.pem = self.own.pem

    def issue(self, subject, names="IP:127.0.0.1,DNS:localhost", **options):
        extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"]
        return certificate(
            self.directory, subject, "-CA", self.pem, "-CAkey", self.own.key, *extensions, **options
        )

    def settings(self, identity):
        """The TLS settings that use `identity`. A broker and librdkafka take the same names."""
        files = {"ca": self.pem, "certificate": identity.pem, "key": identity.key}
        return {f"ssl.{name}.location": str(path) for name, path in files.items()}

    def context(self, identity=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.pem)
        if identity:
            context.load_cert_chain(identity.pem, identity.key)
        return context


def listening(protocol):
    """The settings for one listener of this protocol. Its address comes from the broker's `--listen`."""
    return {"listeners": f"{protocol}://:0"}


def with_root(broker):
    """Gives a broker that is not running its first user."""
    command = [broker.binary, "user", "add", ROOT[0], "--data-dir", broker.data_dir]
    subprocess.run(command, input=f"{ROOT[1]}\r\n".encode(), check=True, capture_output=True)
    return broker


def sasl(credentials=ROOT, mechanism="SCRAM-SHA-512", protocol="SASL_PLAINTEXT"):
    """librdkafka's settings for authenticating with these credentials."""
    return {
        "security.protocol": protocol,
        "sasl.mechanism": mechanism,
        "sasl.username": credentials[0],
        "sasl.password": credentials[1],
    }


def properties(directory, settings):
    path = directory / f"{fresh_name()}.properties"
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()), encoding="utf-8")
    return path


def upsertion(user, password, mechanism=SHA_256, iterations=4096):
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac(
        "sha256" if mechanism == SHA_256 else "sha512", password.encode(), salt, iterations
    )
    return {
        "name": user,
        "mechanism": mechanism,
        "iterations": iterations,
        "salt": salt,
        "salted_password": salted,
    }


def new_user(admin):
    credentials = fresh_name(), fresh_name()
    (result,) = admin.call("AlterUserScramCredentials", {"upsertions": [upsertion(*credentials)]}).results
    assert result.error_code == Error.NONE
    return credentials


def acl(user, operation, kind, name="kafka-cluster", pattern=LITERAL, permission=ALLOW, host="*"):
    return {
        "resource_type": KINDS[kind],
        "resource_name": name,
        "resource_pattern_type": pattern,
        "principal": f"User:{user}",
        "host": host,
        "operation": OPERATIONS[operation],
        "permission_type": permission,
    }


def acl_filter(**fields):
    anything = dict.fromkeys(
        ["resource_type_filter", "pattern_type_filter", "operation", "permission_type"], ANY
    )
    return anything | dict.fromkeys(["resource_name_filter", "principal_filter", "host_filter"]) | fields


def grant(admin, *acls, version=None):
    results = admin.call("CreateAcls", {"creations": list(acls)}, version).results
    assert [result.error_code for result in results] == [Error.NONE] * len(acls)


def revoke_all(admin, user, version=None):
    filters = [acl_filter(principal_filter=f"User:{user}")]
    (result,) = admin.call("DeleteAcls", {"filters": filters}, version).filter_results
    assert result.error_code == Error.NONE
    return result.matching_acls
