"""A kit: the folder that holds one party's key, certificate and the federation's address."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from pydantic import Field

from flame_common.errors import FlameError
from flame_common.study import Settings
from flame_common.study.file import read_settings, validate

SETTINGS, AUTHORITY, CERTIFICATE, KEY = "kit.yaml", "ca.pem", "certificate.pem", "key.pem"
POLICY = "policy.yaml"  # the hospital's own addition to its kit
SECRET = "secret.key"  # in its state folder: the source of its masks and noise


class KitSettings(Settings):
    format_version: Literal[1] = 1
    role: Literal["server", "site"]
    host: str
    port: int = Field(ge=0, le=65535)
    sites: int = Field(0, ge=0)  # in the federation when a site's kit was issued, if known

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1", self.host))

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def default_min_sites(federation: int) -> int:
    """Three, or enough that a sum has two honest sites if under a third of all sites collude."""
    return max(3, (federation - 1) // 3 + 2)


def federation_size(folder: Path) -> int:
    """As the kit in `folder` has it from the admin, since the coordinator might understate it."""
    return _read_settings(folder).sites if (folder / SETTINGS).is_file() else 0


def _read_settings(folder: Path) -> KitSettings:
    return validate(KitSettings, read_settings(folder / SETTINGS), str(folder / SETTINGS))


def check_site_name(name: str) -> None:
    """A name must serve as a folder's and as a certificate's."""
    if not re.fullmatch(r"\w([\w .'-]*\w)?", name) or len(name.encode()) > 64:
        raise FlameError(
            f"'{name}' cannot name a site. Use up to 64 letters, digits, spaces, dots and hyphens."
        )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def pem(document: x509.Certificate | x509.CertificateSigningRequest) -> bytes:
    return document.public_bytes(serialization.Encoding.PEM)


def named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def name_of(document: x509.Certificate | x509.CertificateSigningRequest) -> str:
    names = document.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""


def read_certificate(path: Path) -> x509.Certificate:
    try:
        certificate = x509.load_pem_x509_certificate(_read(path))
        _ = certificate.public_key(), certificate.subject  # which are parsed only when asked for
    except (ValueError, TypeError, KeyError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise FlameError(f"{path} is not a certificate. Ask the admin for a new kit.") from None
    return certificate


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(_read(path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise FlameError(f"{path} is not a FLAME private key. Ask the admin for a new kit.")
    return key


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        what = "private key" if path.name.endswith(KEY) else "certificate"
        raise FlameError(f"The kit has no {what}: {path} is missing. Copy the whole kit.") from None
    except OSError as error:
        raise FlameError(f"Cannot read {path}: {error.strerror}.") from None


def certificate_fault(certificate: x509.Certificate, authority: x509.Certificate) -> str | None:
    """Why a certificate is no good, as the end of the sentence "The certificate …"."""
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return "belongs to another federation"
    now = datetime.now(UTC)
    if now > certificate.not_valid_after_utc:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    if now < certificate.not_valid_before_utc:
        return "is not valid yet, so this machine's clock is probably wrong"
    return None


@dataclass(frozen=True)
class Kit:
    folder: Path
    settings: KitSettings
    authority: x509.Certificate
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @cached_property
    def name(self) -> str:
        return name_of(self.certificate)

    @classmethod
    def open(cls, folder: Path, role: Literal["server", "site"]) -> "Kit":
        """Read a kit, and raise with the remedy if the other side would refuse it."""
        if not (folder / SETTINGS).is_file():
            if request := next(folder.glob("*.csr"), None):
                raise FlameError(
                    f"{folder} is not a whole kit yet. Send {request.name} to the admin, and put "
                    "the files that come back beside it."
                )
            raise FlameError(f"{folder} is not a kit. Give a folder that `flame provision` wrote.")
        settings = _read_settings(folder)
        if settings.role != role:
            raise FlameError(f"{folder} is a {settings.role}'s kit. Give the {role}'s own kit.")
        authority = read_certificate(folder / AUTHORITY)
        certificate, key = read_certificate(folder / CERTIFICATE), read_key(folder / KEY)
        fault = certificate_fault(certificate, authority)
        if not fault and certificate.public_key() != key.public_key():
            fault = f"was not issued for the kit's {KEY}"
        if fault:
            remedy = (
                f"The admin can renew it with `flame provision --renew {name_of(certificate)}`."
                if datetime.now(UTC) > certificate.not_valid_after_utc
                else "Check the date, and that the kit's files all came from the admin together."
            )
            raise FlameError(f"The certificate {folder / CERTIFICATE} {fault}. {remedy}")
        return cls(folder, settings, authority, certificate, key)
