import csv
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from flame_common.data.schema import Category, Number
from flame_common.errors import FlameError
from flame_server.commands.predict import Explaining, predict_file
from flame_server.output.csv import write_csv
from support.models import FEATURES, random_model

PLAIN = ["patient", "prediction", "p_CN", "p_MCI", "p_AD"]
PATIENTS = pd.DataFrame(
    {
        "patient": ["007", "008"],
        "age": [1.3, -4.7],
        "smoker": ["now", " NEVER"],
        "stroke": [1, 0],
        "score": [np.nan, 3.1],
    }
)


def predict(folder, table=PATIENTS, model=None, explaining=None):
    (model or random_model()).save(folder / "model")
    table.to_csv(folder / "new.csv", index=False)
    predict_file(folder, folder / "new.csv", folder / "out.csv", explaining)
    return pd.read_csv(folder / "out.csv", dtype={"patient": str})


def test_ordinary_rows_get_the_fixed_columns_and_no_others(tmp_path):
    written = predict(tmp_path)
    assert list(written) == PLAIN
    assert list(written["patient"]) == ["007", "008"]
    assert list(written["prediction"]) == list(random_model().predict(PATIENTS))


def test_unusual_rows_are_named_in_a_last_column_and_on_the_terminal(tmp_path, caplog):
    table = pd.DataFrame(
        [
            ("a", 5.3, "now", 0, 0),
            ("b", 0, "pipe", 2, 0),
            ("c", np.nan, None, 0, np.nan),
            ("d", np.nan, None, 0, 0),
            ("e", -9, "?!", -1, 99),
        ],
        columns=PATIENTS.columns,
    )
    written = predict(tmp_path, table)
    assert list(written) == [*PLAIN, "warnings"]
    far, unknown = "is out of the training range.", "smoker has an unknown category."
    expected = [
        f"age {far}",
        f"{unknown} stroke {far}",
        "Most values are missing.",
        "",
        f"age {far} {unknown} stroke {far} Other columns are unusual too.",
    ]
    assert list(written["warnings"].fillna("")) == expected == list(random_model().warnings(table))
    assert "In 3 rows a column is out of the training range: age (2), stroke (2)" in caplog.text
    assert "In 1 row most values are missing." in caplog.text


def test_a_rare_yes_and_empty_tick_boxes_are_ordinary():
    rare = Number(name="rare", median=0, mean=0.002, scale=(0.002 * 0.998) ** 0.5)
    boxes = [Category(name=name, levels=("x",), mode=None) for name in "ab"]
    table = pd.DataFrame({"rare": [1], "a": [None], "b": [None]})
    assert list(random_model((rare, *boxes)).warnings(table)) == [""]


def test_explaining_adds_reasons_and_the_values_add_up(tmp_path):
    plain = predict(tmp_path)
    for _ in range(2):  # its own files may be replaced
        written = predict(tmp_path, explaining=Explaining(reasons=2, values=tmp_path / "all.csv"))
    assert list(written) == [*PLAIN, "reason_1", "effect_1", "reason_2", "effect_2"]
    assert written[PLAIN].equals(plain)
    values = pd.read_csv(tmp_path / "all.csv", dtype={"patient": str})
    assert list(values) == ["patient", "class", "probability", "base", *list(PATIENTS)[1:]]
    assert list(values["patient"] + values["class"])[2:4] == ["007AD", "008CN"]
    added = values.loc[:, "base":].sum(axis=1)
    assert list(added) == pytest.approx(plain[PLAIN[2:]].to_numpy().ravel(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": "new.csv"}, "another --values"),
        ({"values": "out.csv"}, "a path each"),
        ({"plots": "model"}, "another --plots"),
        ({"effort": 0}, "effort must be above 0"),
        ({"reasons": -1}, "cannot be negative"),
    ],
)
def test_a_slip_in_an_option_is_named_and_costs_no_file(tmp_path, options, message):
    options = {key: tmp_path / v if isinstance(v, str) else v for key, v in options.items()}
    with pytest.raises(FlameError, match=message):
        predict(tmp_path, explaining=Explaining(**options))
    assert len(pd.read_csv(tmp_path / "new.csv").columns) == 5
    assert not (tmp_path / "out.csv").exists()


def test_names_that_look_like_code_stay_text_in_every_file(tmp_path):
    script, formula = "<script>$\\alert(1)$</script>", "=cmd()"
    features = (
        FEATURES[0].model_copy(update={"name": formula}),
        Category(name=script, levels=("@a", "b"), mode="b"),
    )
    model = random_model(features, classes=(formula, script), id="@id")
    table = pd.DataFrame({"@id": ["../+x", "-1+1"], formula: [9, 1], script: ["@a", "=b"]})
    plots = tmp_path / "plots"
    predict(tmp_path, table, model, Explaining(values=tmp_path / "all.csv", plots=plots))
    for name in ("out.csv", "all.csv"):
        with (tmp_path / name).open(newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        texts = [cell for cell in cells if np.isnan(pd.to_numeric(cell, errors="coerce"))]
        assert not [text for text in texts if text.startswith(tuple("=+-@"))]
        assert any(text.startswith(f"'{formula}") for text in texts)
    assert sorted(path.name for path in plots.iterdir()) == [
        "beeswarm-1-cmd.svg",
        "beeswarm-2-script-alert-1-script.svg",
        "waterfall-01-id-x.svg",
        "waterfall-02-id-1-1.svg",
    ]
    for path in plots.iterdir():
        drawing = ElementTree.parse(path).getroot()
        assert not [element for element in drawing.iter() if element.tag.endswith("script")]
        assert script in "".join(drawing.itertext())


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("=1+1", "'=1+1"),
        ("\t=1", "'\t=1"),
        ("+\ncmd()", "'+\ncmd()"),
        ("a;=cmd()", "a;'=cmd()"),
        ("a\r=cmd()", "a\n=cmd()"),  # quoted, so it starts no new row
        ("-1.5", "-1.5"),
        ("-", "-"),
        ("a; b-c", "a; b-c"),
    ],
)
def test_only_text_that_would_run_is_changed(tmp_path, text, written):
    write_csv(tmp_path / "out.csv", pd.DataFrame({text: [text]}))
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [[written], [written]]
