"""Signed lists of the chains' heads. Kept elsewhere, one shows when a chain was later cut off or rewritten."""

import base64
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from pydantic import BaseModel
from sqlalchemy import bindparam, select

from callwarden.store.database import Connection, connect
from callwarden.store.tables import audit, now
from callwarden_policy.errors import SetupError

# Each step is one look-up in the index of chains, so the time does not grow with the records.
_PLACE = select(audit.c.tenant, audit.c.writer, audit.c.seq, audit.c.hash)
_LAST = _PLACE.order_by(audit.c.tenant.desc(), audit.c.writer.desc(), audit.c.seq.desc()).limit(1)
_OF_TENANT = _LAST.where(audit.c.tenant == bindparam("tenant"))
_NEXT_WRITER = _OF_TENANT.where(audit.c.writer < bindparam("writer"))
_NEXT_TENANT = _LAST.where(audit.c.tenant < bindparam("tenant"))


class Head(BaseModel):
    tenant: str
    writer: str
    seq: int
    hash: str


class Checkpoint(BaseModel):
    """One of 0.1.0 has only `heads`."""

    heads: list[Head]
    tenant: str | None = None
    """None if it covers every tenant."""
    time: str | None = None
    export: str | None = None
    """In the last line of an export: the digest of its records' hashes, in their order."""
    signature: str | None = None

    @property
    def document(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def signed(self, key: Ed25519PrivateKey) -> Self:
        dated = self.model_copy(update={"time": now()})
        return dated.model_copy(update={"signature": sign(key, dated._statement)})

    def is_signed_by(self, key: Ed25519PublicKey) -> bool:
        return is_signed(key, self._statement, self.signature or "")

    @property
    def _statement(self) -> dict[str, Any]:
        return {"checkpoint": self.model_dump(exclude_none=True, exclude={"signature"})}


def current(connection: Connection, tenant: str | None) -> Checkpoint:
    heads = []
    row = connection.one(_LAST) if tenant is None else connection.one(_OF_TENANT, tenant=tenant)
    while row:
        heads.append(head := Head(**dict(row)))
        row = connection.one(_NEXT_WRITER, tenant=head.tenant, writer=head.writer)
        if row is None and tenant is None:
            row = connection.one(_NEXT_TENANT, tenant=head.tenant)
    return Checkpoint(heads=heads[::-1], tenant=tenant)


def read_current(state: Path, tenant: str | None) -> Checkpoint:
    """For a thread: it asks once for each chain, and the database may be far away."""
    with contextlib.closing(connect(state)) as connection:
        return current(connection, tenant)


def sign(key: Ed25519PrivateKey, statement: Any) -> str:
    return base64.b64encode(key.sign(_canonical(statement))).decode()


def is_signed(key: Ed25519PublicKey, statement: Any, signature: str) -> bool:
    try:
        key.verify(base64.b64decode(signature, validate=True), _canonical(statement))
    except (InvalidSignature, ValueError):
        return False
    return True


def _canonical(statement: Any) -> bytes:
    return json.dumps(statement, sort_keys=True, separators=(",", ":")).encode()


def public_pem(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        if isinstance(key := load_pem_public_key(path.read_bytes()), Ed25519PublicKey):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise SetupError(f"{path} is not the output of `callwarden audit public-key`.")


def read(path: Path, key: Ed25519PublicKey | None, *, unsigned: bool) -> Iterator[Checkpoint]:
    """The checkpoints in a file, one after another, or in a folder's files. Raises unless `key` signed each."""
    for file in sorted(path.glob("*.json*")) if path.is_dir() else [path]:
        for checkpoint in _parsed(file):
            if checkpoint.signature is None and not unsigned:
                raise SetupError(f"{file} is not signed. To trust it as it is, add --allow-unsigned.")
            if checkpoint.signature is not None and not (key and checkpoint.is_signed_by(key)):
                raise SetupError(f"{file} was changed after it was signed, or another key signed it.")
            yield checkpoint


def _parsed(file: Path) -> Iterator[Checkpoint]:
    """A webhook's body is read as the checkpoint that it carries."""
    try:
        text, position = file.read_text("utf-8-sig").strip(), 0
        while not position or position < len(text):
            document, position = json.JSONDecoder().raw_decode(text, position)
            yield Checkpoint.model_validate(
                document["data"]["checkpoint"] if "data" in document else document
            )
            while text[position : position + 1].isspace():
                position += 1
    except (ValueError, LookupError, TypeError):
        raise SetupError(f"{file} is not the output of `callwarden audit checkpoint`.") from None
