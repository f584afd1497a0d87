"""`flame calculator`: a form for one patient, and `POST /predict` for other programs."""

from pathlib import Path

from flame_common.model import load_model
from flame_server.output.calculator.app import build_app
from flame_server.output.serving import PageServer

_PORT = 8060


def serve_calculator(run: Path, listen: str | None) -> None:
    server = PageServer("calculator", listen, _PORT)
    server.serve(build_app(load_model(run), server.token))
