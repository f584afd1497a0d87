"""`flame provision`: start a federation, or add, renew and revoke its sites."""

from collections.abc import Sequence
from pathlib import Path

from cryptography import x509

from flame_common.errors import FlameError
from flame_common.protocol import kit
from flame_common.study import MAX_SITES
from flame_common.study.file import update
from flame_common.system.files import is_vacant
from flame_common.system.terminal import log
from flame_server.federation.authority import AUTHORITY_KEY, SERVER, Authority


def provision(
    out: Path,
    *,
    host: str | None,
    port: int | None,
    sites: Sequence[str],
    sign: Sequence[Path],
    renew: Sequence[str],
    revoke: Sequence[str],
    days: float,
) -> None:
    """Existing kits are left as they are, so running the same command twice is harmless."""
    if not (sites or sign or renew or revoke):
        raise FlameError("Name the hospitals with --sites, or use --sign, --renew or --revoke.")
    if not 0 < days <= 3650:
        raise FlameError("--days must be above 0 and at most 3650.")
    requests = [_read_request(path) for path in sign]
    asking = [kit.name_of(request) for request in requests]
    _check_names([*sites, *asking])
    authority = _authority(out, host, port, days, may_create=not (renew or revoke))

    for name in (*revoke, *(name for name in renew if name != SERVER)):
        authority.issued(name)  # a misspelt name stops the command before anything has changed
    for name in dict.fromkeys(revoke):
        authority.revoke(name)
        log.info("Revoked every certificate of %s.", name)
    enrolled = authority.roster.sites
    new = [name for name in sites if name not in enrolled]
    _check_names(everyone := [*enrolled, *new, *asking])
    authority.settings = update(authority.settings, sites=len(everyone))
    for name in renew:
        authority.renew(name)
        log.info("Renewed %s. Copy %s into the kit in use.", name, out / name / kit.CERTIFICATE)
    authority.add({name: out / name for name in new})
    for name in sites:
        news = "Send it to that hospital alone." if name in new else "It existed, and is unchanged."
        log.info("The kit of %s is %s. %s", name, out / name, news)
    for name, request in zip(asking, requests, strict=True):
        authority.sign(request)
        log.info("Signed for %s. Send %s; its files go beside that site's key.", name, out / name)
    min_sites = kit.default_min_sites(len(everyone))
    if 0 < len(everyone) < min_sites:
        log.warning(
            "No study can run yet: by default a hospital joins only sums of at least %d sites, and "
            "this federation has %d. Add hospitals, or ask each to put `min_sites: %d` in its %s. "
            "With fewer than 3 sites, a total no longer hides each hospital's own part.",
            min_sites,
            len(everyone),
            len(everyone),
            kit.POLICY,
        )
    if enrolled and min_sites > kit.default_min_sites(len(enrolled)):
        log.warning(
            "Among %d sites, a sum needs %d to be safe if under a third collude. Ask the hospitals "
            "with earlier kits to put `min_sites: %d` in their %s.",
            len(everyone),
            min_sites,
            min_sites,
            kit.POLICY,
        )
    log.info("The server's kit is %s. If it runs from a copy, copy it again.", out / SERVER)


def _authority(
    out: Path, host: str | None, port: int | None, days: float, *, may_create: bool
) -> Authority:
    if (out / AUTHORITY_KEY).exists():
        authority = Authority.open(out, days)
        settings = authority.settings
        if host not in (None, settings.host) or port not in (None, settings.port):
            raise FlameError(
                f"{out} holds a federation at {settings.address}. Give another --out for a new one."
            )
        return authority
    if not may_create or not is_vacant(out):
        raise FlameError(
            f"{out} has no {AUTHORITY_KEY}. Give the folder that `flame provision` first wrote, "
            "or an empty one for a new federation."
        )
    if not host or not port or not 0 < port < 65536:
        raise FlameError("A new federation needs --host and --port (1 to 65535) of its server.")
    authority = Authority.create(out, host, port, days)
    log.info("Keep %s secret and off the server: it can issue kits.", out / AUTHORITY_KEY)
    return authority


def _read_request(path: Path) -> x509.CertificateSigningRequest:
    try:
        return x509.load_pem_x509_csr(path.read_bytes())
    except (OSError, ValueError):
        raise FlameError(f"{path} is not a file that `flame-client request` wrote.") from None


def _check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_SITES:
        raise FlameError(f"A federation can have {MAX_SITES} sites.")
    seen = {SERVER, AUTHORITY_KEY}
    for name in names:
        kit.check_site_name(name)
        if name.casefold() in seen:  # some disks would give both the same folder
            raise FlameError(f"The name '{name}' is taken. Choose another, or --revoke it first.")
        seen.add(name.casefold())
