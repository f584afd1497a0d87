"""Study and policy files as people type and save them."""

import contextlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flame_client.site.policy import Policy
from flame_common.errors import FlameError
from flame_common.study import Study, yaml_text
from flame_common.study import file as settings_file
from flame_common.study.file import dump_settings, load_study, parse_override, setting_keys

CLEAN = "name: Zürich\ntarget: DX\nignore: [a, b]\nnetwork:\n  rounds: 1000\n  strategy: fedprox\n"
FUZZ = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    def file(content):
        path = tmp_path_factory.getbasetemp() / "typed.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "document markers": f"---\n{CLEAN}---\n",
    "no-break spaces": CLEAN.replace(": ", ":\xa0").replace("  ", "\xa0\xa0"),
    "capitals": CLEAN.replace("network", "Network").replace("strategy: fed", "STRATEGY: Fed"),
    "hyphens": CLEAN + "  learning-rate:\n",
    "dotted keys": CLEAN.replace("network:\n", "").replace("  ", "network."),
    "leading zero": CLEAN.replace("1000", "01000"),
    "underscore": CLEAN.replace("1000", "1_000"),
    "exponent": CLEAN.replace("1000", "1e3"),
    "words for unset": CLEAN + "sites: NULL\nprivacy: {epsilon: None}\nid: ~\ntrees:\n",
    "words for true": CLEAN + "sites_alone: On\nsynthetic: no\n",
    "alias": CLEAN.replace("[a, b]", "&both [a, b]\nfeatures: &none []\ncategorical: *none"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(file, form):
    assert load_study(file(SAVED[form])) == load_study(file(CLEAN))


def test_words_that_yaml_would_convert_stay_text(file):
    words = ("no", "on", "null", "~", "NULL", "12:30", "2020-01-31", "1_000", "010", "1e3")
    study = load_study(
        file(f"missing: [{', '.join(words)}]\nid: None\nclasses: {{null: 0, no: 1}}")
    )
    assert (study.missing, study.id) == (words, "None")
    assert study.classes == {"null": ("0",), "no": ("1",)}


def test_one_value_is_a_list_of_one(file):
    study = load_study(file("ignore: Volume (L, R)\nfeatures: 'a, b'\ncompare:\n  models: a,b"))
    assert (study.ignore, study.features) == (("Volume (L, R)",), ("a, b",))
    assert study.compare.models == ("a", "b")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Seed: 2", "line 2: 'seed' is set twice"),
        ("network.rounds: 1\nnetwork: {rounds: 2}", "line 3: 'network.rounds' is set twice"),
        ("split:\n\ttest: 0.1", "line 3 .*tab"),
        ("target:DX\nid: x", "line 2 .*space after the colon"),
        ("target = DX", "line 2 .*'key: value'"),
        ("name: a: b", "line 2 .*quotes"),
        ("ignore: [a\nid: x\nname: y", "line 2 .*brackets"),
        ("ignore: [“a, b”]", "line 2: .*curly quote"),
        ("target: “DX”", "line 2: .*curly quote"),
        ("ignore:\n- a\n- ‘b’", "line 4: .*curly quote"),
        ("classes: {„ill“: 1}", "line 2: .*curly quote"),
        ("```yaml\ntarget: DX\n```", "line 2 .*Markdown fence"),
        ("target: DX\n```", "line 3 .*Markdown fence"),
        ("target: DX\n  ```", "line 2: .*Markdown fence"),
        ("ignore: a, b", r"line 2: 'ignore'.*\[a, b\]"),
        ("missing:\n  chol: 0; -1", r"line 3: 'missing'.*\[a, b\]"),
        ("classes: {ill: 1, 2}", "'2' under 'classes' has no value"),
        ("classes: [<30, >30]", "line 2 .*quotes"),
        ("classes:\n- >8\n- Norm", "line 3: .*quotes"),
        ("missing: [?]", "line 2: .*quotes"),
        ("missing:\n  *: [-4]", "line 3 .*quotes"),
        ("target: !x", "line 2: .*quotes"),
        (r'data: "C:\Users\a.csv"', "line 2 .*single quotes"),
        (r'data: "C:\new\table.csv"', "line 2: .*single quotes"),
        ("trees: {reference: ~nobody-at-all/a.csv}", "line 2: .*no home folder"),
        ("network: {rounds: 1.000}", "line 2: '1.000' could be 1 or 1000"),
        ("federation: {timeout: 12:30}", "line 2: 'federation.timeout' cannot be '12:30'"),
        ("split:\n  test: 0,25", "line 3: .*decimal point"),
        ("target: [a]", "line 2: .*one value"),
        ("report: {bands: {age: 65}}", "line 2: 'report.bands'.*a list"),
        ("\ntaget: x", "line 3 has an unknown key"),
        ("name: a\x07", "line 2, .*control character"),
        ("---\nseed: 2", "line 2: a second set"),
        ("ignore: &a [*a]", "line 2: .*repeats nothing"),
        pytest.param("ignore: " + "[" * 5000, "line 2: .*limit of 20", id="nesting"),
        pytest.param(LAUGHS, "limit of 200,000", id="aliases"),
        pytest.param(
            f"name: &a {'x' * 50_000}\nignore: [{'*a, ' * 500}]", "limit of", id="long aliases"
        ),
        pytest.param("#" * settings_file.MAX_BYTES, "limit of 4 MB", id="size"),
    ],
)
def test_a_mistake_is_named_with_its_line(file, text, message):
    with pytest.raises(FlameError, match=rf"typed\.yaml.*{message}"):
        load_study(file(f"seed: 1\n{text}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (r"{\rtf1\ansi forbidden_columns: name}", "not plain text"),
        (b"PK\x03\x04\x14\0\0\0", "not plain text"),
        ("forbidden_columns: name, address", r"\[a, b\]"),
        ("forbidden_columns: [“name”]", "curly quote"),
        ("forbidden_columns: ”name”", "curly quote"),
        ("```yaml\nforbidden_columns: name\n```", "Markdown fence"),
        ("```\n```", "Markdown fence"),
        ("forbidden_columns:\n  -name\n  -address", r"\[a, b\]"),
    ],
)
def test_a_policy_never_forbids_less_than_was_meant(file, tmp_path, content, message):
    with pytest.raises(FlameError, match=message):
        Policy.read(tmp_path, file(content))


def test_a_policy_of_comments_is_the_default(file, tmp_path):
    assert Policy.read(tmp_path, file("# min_sites: 3\n")) == Policy()


def test_overrides_are_read_as_the_file_is_and_blamed_for_their_own_mistakes(file):
    def load(*assignments):
        return load_study(file(CLEAN), dict(map(parse_override, assignments)))

    study = load("Network.Rounds = 1e2", "target=no", "fusion.recall.AD=.9")
    assert (study.network.rounds, study.target, study.fusion.recall) == (100, "no", {"AD": 0.9})
    with pytest.raises(FlameError, match=r"^--set seed: 'seed' cannot be 'x'"):
        load("seed=x")
    with pytest.raises(FlameError, match=r"^--set missing: .*\[a, b\]"):
        load("missing=-4,-1")
    with pytest.raises(FlameError, match=r"^--set target: .*curly quote"):
        load("target=“no”")


def test_overrides_leave_the_callers_mapping_alone():
    codes = {"*": ["-4"]}
    study = load_study(None, {"missing": codes, "missing.chol": "0"})
    assert (study.missing, codes) == ({"*": ("-4",), "chol": ("0",)}, {"*": ["-4"]})


KEYS = st.sampled_from([key for key, _ in setting_keys(Study)])
PIECES = [
    *"[]{}:,-?*&!|>'\"#%\\.~\t\n \xa0“”\0\x85",
    "a",
    "1",
    "0",
    "e9",
    "null",
    "\n  ",
    ": ",
    "U",
]
VALUES = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@FUZZ
@given(st.lists(st.tuples(KEYS, VALUES), max_size=3))
@example([("name", r'"\UFFFFFFFF"')])
@example([("data", r'"\0"')])
def test_only_a_clear_error_comes_of_any_text(file, pairs):
    with contextlib.suppress(FlameError):
        assert isinstance(load_study(file("".join(f"{k}: {v}\n" for k, v in pairs))), Study)
    with contextlib.suppress(FlameError):
        overrides = dict(parse_override(f"{key}={value}") for key, value in pairs)
        assert isinstance(load_study(None, overrides), Study)


@FUZZ
@given(st.lists(VALUES | st.text(max_size=5), max_size=3))
@example(["“Age”", "Score:\xa0total", "a\n```\nb"])
def test_any_name_survives_being_written_out(names):
    written = dump_settings(Study(ignore=names))
    assert yaml_text.parse(written, "study.yaml")["ignore"] == names
