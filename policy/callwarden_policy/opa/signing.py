"""Signs bundles and verifies them. OPA does both, so an external one accepts and refuses the same."""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from callwarden_policy.errors import SetupError
from callwarden_policy.opa.bundle import SIGNATURES, Bundle
from callwarden_policy.opa.command import on_copy

_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_LEAST_RSA_BITS = 2048


def sign(opa: Path, bundle: Bundle, private_key: Path) -> tuple[bytes, str]:
    """The signature for `Bundle.archive`, and the name of its algorithm."""
    try:
        key = serialization.load_pem_private_key(private_key.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SetupError(f"{private_key} is not a private key in PEM form without a password") from None
    algorithm = _algorithm(key.public_key(), private_key)
    with on_copy(opa, bundle) as command:
        options = ("--signing-key", str(private_key.absolute()), "--signing-alg", algorithm)
        done = command.run("sign", "--bundle", ".", *options, "--output-file-path", "..")
        if done.returncode:
            raise SetupError(f"the bundle cannot be signed: {(done.stderr or done.stdout).strip()}")
        return (command.folder.parent / SIGNATURES).read_bytes(), algorithm


def verified(opa: Path, archive: Path, public_key: Path) -> Bundle:
    """Each file is read once, so what is returned is what was verified."""
    pem = public_key.read_bytes()
    try:  # OPA would take anything that it cannot read as a key for a shared secret.
        algorithm = _algorithm(serialization.load_pem_public_key(pem), public_key)
    except (ValueError, UnsupportedAlgorithm):
        raise SetupError(f"{public_key} is not a public key in PEM form") from None
    bundle, signature = Bundle.from_archive(archive)
    if not signature:
        raise SetupError(f"{archive} is not signed. Write it with: callwarden policy bundle --sign KEY")
    with on_copy(opa, bundle) as command:
        (command.folder / SIGNATURES).write_bytes(signature)
        options = ("--verification-key", command.beside("public.pem", pem), "--signing-alg", algorithm)
        done = command.run("build", "--bundle", ".", *options, "--output", "../unused.tar.gz")
    if done.returncode:
        said = (done.stderr or done.stdout).strip()[:500]
        raise SetupError(f"{archive} does not verify with {public_key.name}: {said}")
    return bundle


def _algorithm(key: PublicKeyTypes, path: Path) -> str:
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return _CURVES[key.curve.name]
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= _LEAST_RSA_BITS:
        return "RS256"
    raise SetupError(f"{path} must be an ECDSA key (P-256, P-384 or P-521), or RSA of 2048 bits or more")
