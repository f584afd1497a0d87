"""The federation's private certificate authority, and the kits that it issues."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from secrets import token_hex

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from flame_common.errors import FlameError, suggest
from flame_common.protocol import kit
from flame_common.protocol.kit import KitSettings
from flame_common.study.file import dump_settings, read_settings, update, validate
from flame_common.system.files import write_atomically
from flame_server.federation.roster import Roster

SERVER = "server"
# Beside the kits and in none of them: a break-in at the server must not yield new identities.
AUTHORITY_KEY = "ca-key.pem"
_AUTHORITY_DAYS = 20 * 365


def _unsigned(name: str, key: ec.EllipticCurvePublicKey, days: float) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    expiry = now + timedelta(days=days)
    return (
        x509.CertificateBuilder()
        .subject_name(kit.named(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, expiry) - timedelta(days=1))  # hospitals' clocks drift
        .not_valid_after(expiry)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", host, re.ASCII):
            raise FlameError(
                f"--host '{host}' must be a host name or an IP address, with no port or scheme."
            ) from None
        return x509.DNSName(host)


def _key_of(certificate: str) -> ec.EllipticCurvePublicKey:
    key = x509.load_pem_x509_certificate(certificate.encode()).public_key()
    assert isinstance(key, ec.EllipticCurvePublicKey)
    return key


@dataclass
class Authority:
    folder: Path
    settings: KitSettings
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey
    days: float

    @classmethod
    def create(cls, folder: Path, host: str, port: int, days: float) -> "Authority":
        _host_name(host)
        key, name = kit.new_key(), f"FLAME federation {token_hex(4)}"
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _unsigned(name, key.public_key(), _AUTHORITY_DAYS)
            .issuer_name(kit.named(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)  # may sign certificates and revocation lists
            .sign(key, hashes.SHA256())
        )
        authority = cls(
            folder, KitSettings(role="server", host=host, port=port), certificate, key, days
        )
        write_atomically(folder / AUTHORITY_KEY, kit.key_pem(key), private=True)
        authority._write_kit(SERVER, folder / SERVER, kit.new_key())
        Roster().write(folder / SERVER)
        return authority

    @classmethod
    def open(cls, folder: Path, days: float) -> "Authority":
        path = folder / SERVER / kit.SETTINGS
        settings = validate(KitSettings, read_settings(path), str(path))
        certificate = kit.read_certificate(folder / SERVER / kit.AUTHORITY)
        return cls(folder, settings, certificate, kit.read_key(folder / AUTHORITY_KEY), days)

    @property
    def roster(self) -> Roster:
        return Roster.read(self.folder / SERVER)

    def add(self, folders: dict[str, Path]) -> None:
        """Issue each named site a whole kit, key included."""
        self._enrol([self._write_kit(name, folders[name], kit.new_key()) for name in folders])

    def sign(self, request: x509.CertificateSigningRequest) -> None:
        """Issue a kit with no key, for a site that keeps its own."""
        name, key = kit.name_of(request), request.public_key()
        if not request.is_signature_valid or not isinstance(key, ec.EllipticCurvePublicKey):
            raise FlameError(f"The request of {name} is not one that `flame-client request` wrote.")
        if key in map(_key_of, self.roster.revoked):  # whoever stole it would be let in again
            raise FlameError(
                f"The request of {name} is for a key that was revoked. The site must run "
                "`flame-client request` again, with a new --kit folder."
            )
        self._enrol([self._write_kit(name, self.folder / name, key)])

    def renew(self, name: str) -> None:
        """A new certificate for the same key. The old one works until it expires."""
        if name == SERVER:
            self._write_kit(name, self.folder / name, kit.read_key(self.folder / name / kit.KEY))
            return
        self._enrol([self._write_kit(name, self.folder / name, _key_of(self.issued(name)[-1]))])

    def revoke(self, name: str) -> None:
        roster = self.roster
        revoked = (*roster.revoked, *self.issued(name))
        others = {site: issued for site, issued in roster.sites.items() if site != name}
        update(roster, sites=others, revoked=revoked).write(self.folder / SERVER)
        (self.folder / name / kit.KEY).unlink(missing_ok=True)

    def issued(self, name: str) -> tuple[str, ...]:
        sites = self.roster.sites
        if name not in sites:
            raise FlameError(f"{self.folder} has no site '{name}'.{suggest(name, sites)}")
        return sites[name]

    def _enrol(self, certificates: Iterable[x509.Certificate]) -> None:
        roster = self.roster
        for certificate in certificates:
            name = kit.name_of(certificate)
            roster.sites[name] = (*roster.sites.get(name, ()), kit.pem(certificate).decode())
        roster.write(self.folder / SERVER)

    def _write_kit(
        self, name: str, folder: Path, key: ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey
    ) -> x509.Certificate:
        is_server = folder == self.folder / SERVER
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            write_atomically(folder / kit.KEY, kit.key_pem(key), private=True)
            key = key.public_key()
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if is_server else ExtendedKeyUsageOID.CLIENT_AUTH
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        unsigned = (
            _unsigned(name, key, self.days)
            .issuer_name(self.certificate.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        )
        if is_server:
            hosts = x509.SubjectAlternativeName([_host_name(self.settings.host)])
            unsigned = unsigned.add_extension(hosts, critical=False)
        certificate = unsigned.sign(self.key, hashes.SHA256())
        settings = update(self.settings, role="server" if is_server else "site")
        write_atomically(folder / kit.CERTIFICATE, kit.pem(certificate))
        write_atomically(folder / kit.AUTHORITY, kit.pem(self.certificate))
        write_atomically(folder / kit.SETTINGS, dump_settings(settings).encode())
        return certificate
