"""What differs between operating systems, played on any of them."""

import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from flame_common.errors import FlameError
from flame_common.system import files
from flame_common.system.terminal import CommandLine, log, showing


def redirect_as_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n"))
    return sys.stdout


def test_a_letter_outside_the_code_page_is_escaped(monkeypatch):
    output = redirect_as_on_windows(monkeypatch)
    with showing():
        log.info("ε for Aβ42 in Zürich")
    assert output.buffer.getvalue().decode("cp1252") == "\\u03b5 for A\\u03b242 in Zürich\n"


def test_so_is_one_in_the_help(monkeypatch):
    output = redirect_as_on_windows(monkeypatch)
    with pytest.raises(SystemExit):
        CommandLine("flame", "Spend ε.").run(["--help"])
    output.flush()
    assert b"Spend \\u03b5." in output.buffer.getvalue()


def test_children_do_not_inherit_the_pipe_that_brings_orders():
    script = """
import subprocess, sys
from flame_common.system.processes import take_standard_input
orders = take_standard_input()
subprocess.run([sys.executable, "-Sc", "print(repr(open(0).read()))"], close_fds=False)
print(orders.read())
"""
    output = subprocess.check_output([sys.executable, "-c", script], input="order", text=True)
    assert output.split() == ["''", "order"]


def test_a_file_that_a_reader_holds_is_replaced_once_it_lets_go(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "Access is denied")] * 5

    def held(draft, path):
        if refusals:
            raise refusals.pop()
        replace(draft, path)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    with pytest.raises(FlameError, match="Access is denied"):
        files.write_atomically(tmp_path / "status", b"first")
    files.write_atomically(tmp_path / "status", b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"second"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
@pytest.mark.parametrize(
    ("owner", "group", "mode", "advice"),
    [
        (0, 990, 0o640, None),  # as the systemd unit needs it
        (0, 990, 0o644, "640"),
        (1000, 100, 0o640, "600"),
        (1000, 100, 0o600, None),
    ],
)
def test_the_mode_advised_for_a_key_keeps_its_service_working(owner, group, mode, advice):
    status = SimpleNamespace(st_uid=owner, st_gid=group, st_mode=mode)
    assert files.safer_mode(SimpleNamespace(stat=lambda: status)) == advice
