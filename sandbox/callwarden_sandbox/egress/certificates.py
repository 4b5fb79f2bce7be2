"""The authority that jails trust. Its key is made at start, and is never written to disk."""

import ipaddress
import os
import ssl
from datetime import UTC, datetime, timedelta

from cachetools import TTLCache
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from callwarden_policy.egress.addresses import is_address

_ISSUER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Callwarden egress proxy")])
_SUBJECT = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Callwarden egress proxy")])
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
_DAY = timedelta(days=1)


class Certificates:
    def __init__(self) -> None:
        self._key, self._host_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._chains: TTLCache[str, bytes] = TTLCache(1024, _DAY.total_seconds())
        self.authority = self._signed(
            _ISSUER,
            self._key,
            3650,
            (x509.BasicConstraints(ca=True, path_length=0), True),
            (_SIGNS_CERTIFICATES, True),
        )

    def context(self, host: str) -> ssl.SSLContext:
        """A new one each time, so that no TLS session passes from one call to another."""
        if (chain := self._chains.get(host)) is None:
            chain = self._chains[host] = self._chain(host)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        with open(os.memfd_create("chain"), "wb", buffering=0) as file:  # OpenSSL takes keys only from files.
            file.write(chain)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _chain(self, host: str) -> bytes:
        name = x509.IPAddress(ipaddress.ip_address(host)) if is_address(host) else x509.DNSName(host)
        certificate = self._signed(
            _SUBJECT,
            self._host_key,
            3,
            (x509.SubjectAlternativeName([name]), False),
            (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
        )
        return certificate + self._host_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    def _signed(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        days: int,
        *extensions: tuple[x509.ExtensionType, bool],
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            _ISSUER, subject, key.public_key(), x509.random_serial_number(), now - _DAY, now + days * _DAY
        )
        for extension, critical in (
            *extensions,
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ):
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
