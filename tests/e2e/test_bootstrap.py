"""bootstrap.py's choices, with pip played by a stand-in, and its recovery in a real environment."""

import subprocess
import sys
import venv
from types import SimpleNamespace

import pytest

import bootstrap


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Linux with no GPU, where each call of pip takes the next of `outcomes`."""
    state = SimpleNamespace(outcomes=[], calls=[], working=set())

    def pip_installs(*arguments, **_):
        state.calls.append(" ".join(arguments))
        return state.outcomes.pop(0)

    monkeypatch.setattr(bootstrap, "pip_installs", pip_installs)
    monkeypatch.setattr(bootstrap, "succeeds", lambda program, *_: program in state.working)
    monkeypatch.setattr(bootstrap, "make_environment", (tmp_path / "python").touch)
    monkeypatch.setattr(bootstrap, "ENVIRONMENT", tmp_path)
    monkeypatch.setattr(bootstrap, "PYTHON", tmp_path / "python")
    monkeypatch.setattr(bootstrap, "sys", SimpleNamespace(**vars(sys) | {"platform": "linux"}))
    monkeypatch.delenv("TORCH_INDEX", raising=False)
    return state


def test_a_cpu_build_that_pip_can_find_needs_no_other_index(machine):
    machine.outcomes = [True, True]
    bootstrap.install("")
    bootstrap.install("")
    assert machine.calls == ["--no-deps torch==2.13.0+cpu", "--editable ."]


def test_cuda_is_no_fallback_and_a_failed_try_can_be_repeated(machine):
    machine.outcomes = [False, False, False, True, True]
    with pytest.raises(SystemExit, match="TORCH_INDEX"):
        bootstrap.install("")
    assert all("+cpu" in call for call in machine.calls)
    bootstrap.install("")
    assert machine.calls[-2].endswith(bootstrap.TORCH_INDEX) and not machine.outcomes


@pytest.mark.parametrize("reason", ["a GPU", "an empty index", "Windows"])
def test_pips_own_build_is_taken(machine, monkeypatch, reason):
    if reason == "a GPU":
        machine.working.add("nvidia-smi")
    elif reason == "Windows":
        bootstrap.sys.platform = "win32"
    else:
        monkeypatch.setenv("TORCH_INDEX", "")
    machine.outcomes = [True]
    bootstrap.install("")
    assert machine.calls == ["--editable ."]


def test_what_cannot_work_is_said_with_its_remedy(machine, monkeypatch):
    bootstrap.sys.platform, machine.outcomes = "darwin", [True]
    with pytest.raises(SystemExit, match="brew install libomp"):
        bootstrap.install("")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with pytest.raises(SystemExit, match="Intel Macs"):
        bootstrap.main(["demo"])
    bootstrap.sys.version_info = (3, 15, 0)
    with pytest.raises(SystemExit, match=r"3\.11 to 3\.14"):
        bootstrap.main(["demo"])


@pytest.mark.slow
@pytest.mark.parametrize("lacks", ["pip", "python"])
def test_an_environment_that_a_failed_try_left_is_mended(tmp_path, monkeypatch, lacks):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / bootstrap.PYTHON.relative_to(bootstrap.ENVIRONMENT)
    if lacks == "python":
        python.unlink()
        python.symlink_to(tmp_path / "uninstalled")
    monkeypatch.setattr(bootstrap, "ENVIRONMENT", tmp_path)
    monkeypatch.setattr(bootstrap, "PYTHON", python)
    bootstrap.make_environment()
    subprocess.run([python, "-m", "pip", "--version"], check=True)
    assert python.is_symlink()
