"""The manual's commands and Python, on synthetic tables.

The admin's and the operator's commands run in test_federation.py, and Flower's in test_runtimes.py.
"""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import flame_client.cli
import flame_server.cli
from flame_client.site.policy import Policy
from flame_common.study.file import load_study
from flame_common.system.terminal import CommandLine
from support.tables import patients
from support.visits import adnimerge

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROGRAMS = {"flame": flame_server.cli.main, "flame-client": flame_client.cli.main}
BRIEF = ["--set=network.rounds=1", "--set=trees.rounds=3", "--set=importance_rows=0"]
BRIEFER = [*BRIEF, "--set=linear.enabled=false", "--set=sites_alone=false", "--set=split.test=0.2"]


def blocks(page, language=r"(?!python)\w*"):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for named, text in fenced if re.fullmatch(language, named)]


def commands(page):
    lines = "".join(blocks(page)).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.split(" ")[0] in PROGRAMS]


def documented(page, *words):
    found = [own[1:] for own in commands(ROOT / page) if all(word in own for word in words)]
    assert found
    return found


@pytest.mark.parametrize("words", [own for page in PAGES for own in commands(page)], ids=" ".join)
def test_every_command_has_real_flags_and_settings(words, monkeypatch):
    monkeypatch.setattr(CommandLine, "run", lambda line, argv: line.parser.parse_args(argv))
    arguments = PROGRAMS[words[0]](words[1:])
    assert callable(arguments.action)
    if "set" in arguments and "network.model=gated" not in words:  # a plug-in, tested apart
        is_shipped = str(arguments.study).startswith("configs/")
        load_study(
            ROOT / arguments.study if is_shipped else None, flame_server.cli.overrides(arguments)
        )


@pytest.mark.parametrize("page", ["researcher", "reference/evaluation", "reference/histories"])
def test_study_files_are_valid(tmp_path, page):
    study = tmp_path / "study.yaml"
    study.write_text("\n".join(blocks(ROOT / "docs" / f"{page}.md", "yaml")), "utf-8")
    assert load_study(study) != load_study(None)


def test_the_operators_policy_is_valid(tmp_path):
    _, policy = blocks(ROOT / "docs" / "operator.md", "yaml")
    (tmp_path / "policy.yaml").write_text(policy, "utf-8")
    assert Policy.read(tmp_path).forbids("HIV status")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the files that the manual names, once the README's commands have run in it."""
    folder = tmp_path_factory.mktemp("desk")
    for seed, name in enumerate(["patients", "new-patients", "other-cohort"]):
        table = patients(6 if name == "new-patients" else 200, seed)
        table.rename(columns={"stage": "Diagnosis"}).to_csv(folder / f"{name}.csv", index=False)
    trial = patients(300).rename(columns={"stage": "outcome"})
    trial.assign(site=["north", "south", "east"] * 100).to_csv(folder / "trial.csv", index=False)
    for name in ("ADNIMERGE.csv", "visits.csv"):
        adnimerge()[0].to_csv(folder / name, index=False)
    shutil.copytree(ROOT / "configs", folder / "configs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert flame_server.cli.main([*documented("README.md", "simulate")[0], *BRIEF]) == 0
        yield folder


def test_the_first_run_is_the_same_on_every_page():
    assert documented("docs/researcher.md", "simulate")[:1] == documented("README.md", "simulate")


@pytest.mark.parametrize(
    "page", ["README.md", "docs/researcher.md", "docs/reference/predicting.md"]
)
def test_predicting(desk, page):
    for words in documented(page, "predict"):
        assert flame_server.cli.main(words) == 0
    assert len(pd.read_csv(desk / "predictions.csv")) == 6


def test_evaluating_and_reporting(desk):
    (desk / "runs/first/report.html").unlink()
    evaluate = documented("docs/researcher.md", "evaluate")
    for words in evaluate + documented("docs/reference/studies.md", "report"):
        assert flame_server.cli.main([word.replace("RUN", "runs/first") for word in words]) == 0
    assert (desk / "other-cohort-evaluation.json").exists()
    assert (desk / "runs/first/report.html").exists()


@pytest.mark.parametrize(
    ("page", "word"),
    [
        ("researcher", "--site-column"),
        ("reference/histories", "ADNIMERGE.csv"),
        ("reference/networks", "network.model=kelm-lstm-transformer"),
    ],
)
def test_other_studies(desk, page, word):
    (words,) = documented(f"docs/{page}.md", word)
    assert flame_server.cli.main([*words, *BRIEFER, f"--out={page}"]) == 0
    assert (desk / page / "report.html").exists()


def test_comparing(desk):
    (words,) = documented("README.md", "compare")
    assert (
        flame_server.cli.main([*words, *BRIEF, "--seeds=1", "--models=lightgbm,flame-linear"]) == 0
    )
    assert len(pd.read_csv(desk / "comparisons/patients/results.csv")) == 2


@pytest.mark.parametrize("page", ["studies", "predicting", "tables"])
def test_python(desk, page, capsys):
    (source,) = blocks(ROOT / "docs" / "reference" / f"{page}.md", "python")
    brief = '"network.rounds": 1, "trees.rounds": 3, "split.test": 0.2'
    exec(source.replace('"network.rounds": 20', brief), {})
    assert capsys.readouterr().out
