"""`flame-client request`: a key that never leaves the hospital, and a request to certify it."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from flame_common.protocol import kit
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log


def write_request(name: str, folder: Path) -> None:
    kit.check_site_name(name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / kit.KEY).exists():
        write_atomically(folder / kit.KEY, kit.key_pem(kit.new_key()), private=True)
    unsigned = x509.CertificateSigningRequestBuilder().subject_name(kit.named(name))
    request = unsigned.sign(kit.read_key(folder / kit.KEY), hashes.SHA256())
    write_atomically(path := folder / f"{name}.csr", kit.pem(request))
    log.info("Send %s to the admin, and put the files that come back in %s.", path, folder)
    log.info("Send %s to nobody.", folder / kit.KEY)
