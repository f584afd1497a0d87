"""Where networks run."""

from functools import cache

import torch

from flame_common.system.terminal import log


@cache
def usable_device() -> str:
    """Try the GPU first: one that is too old for this torch, or full, still counts as available."""
    if not torch.cuda.is_available():
        return "cpu"
    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        log.warning("The GPU cannot be used, so the CPU is. %s", str(error).partition("\n")[0])
        return "cpu"
    return "cuda"
