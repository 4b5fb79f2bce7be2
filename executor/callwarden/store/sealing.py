"""Encryption, keyed digests and signing, under the workspace's one secret."""

import hmac
import os
import re
import secrets
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from callwarden_policy.errors import SetupError

SECRET_FILE = "secret.key"
_FORMAT = b"\x01"
_SALT_BYTES = 24


class Sealer:
    def __init__(self, state: Path, *, create: bool, given: str | None = None) -> None:
        """A secret that is `given` stands in for the file."""
        path = state / SECRET_FILE
        if given and not re.fullmatch("[0-9a-fA-F]{64}", given):
            raise SetupError("state.key must be 64 hexadecimal digits. Make one with: openssl rand -hex 32")
        if not (given or path.exists()):
            if not create:
                raise SetupError(
                    f"{path} is missing, and stored calls cannot be read without it. Restore it."
                )
            draft = path.with_suffix(".new")
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
                file.write(secrets.token_hex(32))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
        self._secret = bytes.fromhex(given or path.read_text())

    def digest(self, purpose: str, tenant: str, value: bytes) -> str:
        """Equal values of one tenant give equal digests; without the secret, no guess can be tested."""
        return self._derive(b"digest\0%s\0%s\0%s" % (purpose.encode(), tenant.encode(), value)).hex()

    def seal(self, value: bytes, place: str) -> bytes:
        """`place` names the row and column, so that a sealed value cannot be moved to another."""
        salt = os.urandom(_SALT_BYTES)
        return _FORMAT + salt + self._cipher(salt).encrypt(bytes(12), value, place.encode())

    def unseal(self, sealed: bytes, place: str) -> bytes:
        salt, body = sealed[1 : 1 + _SALT_BYTES], sealed[1 + _SALT_BYTES :]
        return self._cipher(salt).decrypt(bytes(12), body, place.encode())

    @cached_property
    def signing_key(self) -> Ed25519PrivateKey:
        """For checkpoints and exports."""
        return Ed25519PrivateKey.from_private_bytes(self._derive(b"sign\0audit"))

    def _cipher(self, salt: bytes) -> AESGCM:
        """Each value has a key of its own, so the fixed nonce is used once."""
        return AESGCM(self._derive(b"seal\0" + salt))

    def _derive(self, message: bytes) -> bytes:
        return hmac.digest(self._secret, message, "sha256")
