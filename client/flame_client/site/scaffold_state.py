"""SCAFFOLD's control variate on the site's disk, by round, so a repeated round starts alike."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from flame_common.system.files import write_atomically

# A resumed coordinator repeats at most the round in flight and the one it was still saving.
_ROUNDS_KEPT = 3


def _saved(folder: Path, before_round: int) -> list[Path]:
    paths = sorted(folder.glob("variate-*.safetensors"))
    return [path for path in paths if int(path.stem.partition("-")[2]) < before_round]


def before(folder: Path, this_round: int) -> NDArray[np.float32] | None:
    saved = _saved(folder, this_round)
    return safetensors.numpy.load(saved[-1].read_bytes())["variate"] if saved else None


def keep(folder: Path, this_round: int, variate: NDArray[np.float32]) -> None:
    data = safetensors.numpy.save({"variate": variate}, {"format_version": "1"})
    write_atomically(folder / f"variate-{this_round:08d}.safetensors", data, private=True)
    for path in _saved(folder, this_round + 1)[:-_ROUNDS_KEPT]:
        path.unlink()
