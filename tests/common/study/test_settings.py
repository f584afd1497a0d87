from pathlib import Path

import pytest

from flame_common.errors import FlameError
from flame_common.study.file import dump_settings, load_study, parse_override

CONFIGS = Path(__file__).parents[3] / "configs"


@pytest.fixture
def study_from(tmp_path):
    def load(text, *assignments):
        (tmp_path / "study.yaml").write_text(text)
        return load_study(tmp_path / "study.yaml", dict(map(parse_override, assignments)))

    return load


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("network: {stratgy: fedavg}", "'network.stratgy'. Did you mean 'network.strategy'"),
        ("taget: x", "Did you mean 'target'"),
        ("local_epochs: 3", "Did you mean 'network.local_epochs'"),
        ("network: {rounds: -1}", "'network.rounds' cannot be '-1'"),
        ("network: {strategy: fedfoo}", "'fedavg', 'fedprox', 'fednova' or 'scaffold'"),
        ("network: dnn5", "group of settings, such as 'network.model'"),
        ("split: {test: nan}", "'split.test' cannot be"),
        ("seed: 1\nseed: 2", "'seed' is set twice"),
        ("target: [", "is not valid YAML"),
        ("just words", "must hold 'key: value' lines"),
        ("classes: [a, A]", "lists 'A' twice"),
        ("network: {model: none}\ntrees: {mode: none}\nlinear: {enabled: no}", "Keep at least one"),
    ],
)
def test_a_mistake_is_named(study_from, text, words):
    with pytest.raises(FlameError) as raised:
        study_from(text)
    assert words in str(raised.value)


def test_yaml_guesses_nothing(study_from):
    study = study_from("classes: [no, yes, 010]\nmissing: -4\nnetwork: {weight_decay: 1e-5}")
    assert study.classes == ("no", "yes", "010")
    assert study.missing == ("-4",)
    assert study.network.weight_decay == 1e-5


def test_overrides_win_and_leave_the_rest(study_from):
    text = "sites: 3\nnetwork: {rounds: 7, strategy: fednova}"
    study = study_from(text, "network.strategy=SCAFFOLD", "site_column=ward", "ignore=[a, b]")
    assert (study.network.rounds, study.network.strategy) == (7, "scaffold")
    assert (study.sites, study.site_column, study.ignore) == (None, "ward", ("a", "b"))


def test_a_files_paths_start_from_its_folder(study_from, tmp_path):
    study = study_from("data: a.csv", "trees.reference=b.csv")
    assert study.data == (tmp_path / "a.csv",)
    assert study.trees.reference == Path.cwd() / "b.csv"


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_shipped_studies_survive_being_written_out(study_from, path):
    study = load_study(path, {"missing": ["null", "~", "1e3"]})
    assert study_from(dump_settings(study)) == study
