"""What opens the key for labels at one site. It is kept on disk from one request to the next."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flame_client.site.session import Session
from flame_common.computations.labels import SealedKey
from flame_common.protocol.masking.circle import Binary
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.system.files import write_atomically

_FILE = "seal.json"
_NONCE = bytes(12)  # each seal holds one message


class Seal(Binary):
    holder: str
    secret: bytes  # that the holder shares with the dealer

    def keep(self, session: Session) -> None:
        write_atomically(
            session.state_folder / _FILE, self.model_dump_json().encode(), private=True
        )

    def close(self, key: bytes, sites: list[str]) -> bytes:
        """It will open only beside the true list of the sites that the key was dealt to."""
        return AESGCM(self.secret).encrypt(_NONCE, key, digest(*sites))


def open_key(session: Session, key: SealedKey) -> tuple[bytes, str]:
    """The key, and this site's name among those that hold it."""
    try:
        seal = Seal.model_validate_json((session.state_folder / _FILE).read_bytes())
        opened = AESGCM(seal.secret).decrypt(_NONCE, key.sealed[seal.holder], digest(*key.sites))
    except FileNotFoundError:
        detail = f"The state folder {session.site.state} has lost this run's key for labels."
        raise RefusalError(Reason.STATE, f"{detail} Start the study again.") from None
    except (OSError, ValueError, KeyError, InvalidTag):
        raise RefusalError(Reason.MASKING, "The key for labels is damaged or forged.") from None
    return opened, seal.holder
