"""Where a run keeps what. This imports nothing slow, so that the dashboard starts at once."""

from pathlib import Path

FORMAT_VERSION = 1


class RunFiles:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.study = path / "study.yaml"
        self.model = path / "model"
        self.metrics = path / "metrics.json"
        self.rounds = path / "rounds.jsonl"
        self.status = path / "status.json"
        self.report = path / "report.html"
        self.exports = path / "report"  # its tables and charts
        self.state = path / "state" / "checkpoint.safetensors"
