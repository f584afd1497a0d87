import torch

from flame_common.networks.device import usable_device


def test_a_gpu_that_is_listed_but_fails_gives_way_to_the_cpu(monkeypatch, caplog):
    def too_old(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    assert usable_device.__wrapped__() == "cpu"
    assert "no kernel image" in caplog.text and "Compile" not in caplog.text
