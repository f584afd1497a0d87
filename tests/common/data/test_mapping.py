"""A hospital's own names, codes and units."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flame_client.commands.check import check
from flame_common.computations.labels import Describe, Description
from flame_common.data.cohort import Cohort
from flame_common.data.mapping import SiteMapping
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.system.terminal import showing
from flame_common.transport import flower
from flame_server import load_model
from flame_server.commands.evaluate import evaluate_file
from flame_server.commands.predict import predict_file
from support.local import model_files
from support.sites import deploy, federate, make_sites
from support.tables import patients, save

MAPPING = """
missing: [-99]
columns:
  Fall.Nr: patient_id
  alter in monaten: {name: age, factor: 0.25, offset: 1}
  Geschlecht: {name: sex, values: {1: M, 2: F}}
  volume: {missing: [0]}
  Befund:
    name: stage
    values: {no: CN, leicht: MCI, 010: AD}
"""


def in_local_terms(table):
    local = table.assign(
        age=(table["age"] - 1) * 4,
        sex=table["sex"].map({"M": 1, "F": 2}),
        volume=table["volume"].fillna(pd.Series(np.resize([0, -99], len(table)))),
        stage=table["stage"].map({"CN": "No", "MCI": "leicht", "AD": "10"}),
    )
    names = {"patient_id": "Fall.Nr", "age": "Alter in Monaten", "sex": "Geschlecht"}
    return local.rename(columns={**names, "stage": "Befund"})


def read(folder, table, mapping, **study):
    (folder / "mapping.yaml").write_text(mapping)
    settings = CohortSettings(target="stage", **study)
    return Cohort.read(*save(folder, table), settings, SiteMapping.read(folder))


@pytest.mark.parametrize(
    "study", [{}, {"id": "patient_id", "categorical": ["sex"], "missing": {"sex": ["F"]}}]
)
def test_a_mapped_table_reads_as_the_tidy_one(tmp_path, study):
    mapped = read(tmp_path, in_local_terms(patients()), MAPPING, **study)
    pd.testing.assert_frame_equal(
        mapped.table, read(tmp_path, patients(), "columns: {}", **study).table
    )


def test_a_mapped_site_gives_the_same_model_and_its_own_terms_stay_there(tmp_path):
    tables, wire = [patients(80, seed) for seed in range(3)], []

    def record(site, message, answer):
        wire.append(flower.to_bytes(reply := answer()))
        return reply

    sites = make_sites(tmp_path, tables, min_cell_noise=0)
    quick = {"network__model": "none", "trees__rounds": 2, "privacy__cell_noise": 0}
    deploy(tmp_path / "tidy", sites, **quick)
    in_local_terms(tables[0]).to_csv(sites[0]["data"], index=False)
    Path(sites[0]["kit"], "mapping.yaml").write_text(MAPPING)
    deploy(tmp_path / "mapped", sites, record, **quick)
    assert model_files(tmp_path / "mapped") == model_files(tmp_path / "tidy")
    assert not [word for word in (b"Geschlecht", b"Befund", b"leicht") if word in b"".join(wire)]

    (received,) = Path(sites[0]["state"]).glob("models/*/mapping.yaml")
    tidy, local = tables[0], in_local_terms(tables[0]).drop(columns="Befund")
    expected = load_model(tmp_path / "tidy").predict_proba(tidy)
    assert load_model(received.parent).predict_proba(local) == pytest.approx(expected)
    predict_file(received.parent, *save(tmp_path / "new", local), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").filter(like="p_").to_numpy() == pytest.approx(expected)
    evaluations = [
        evaluate_file(model, Path(table), tmp_path / "evaluation.json")["models"]
        for model, table in [
            (received.parent, sites[0]["data"]),
            (tmp_path / "tidy", *save(tmp_path / "own", tidy)),
        ]
    ]
    assert evaluations[0] == evaluations[1]


@pytest.mark.parametrize("forbidden", ["Geschlecht", "sex"])
def test_a_column_is_forbidden_by_either_of_its_names(tmp_path, forbidden):
    table = in_local_terms(patients())
    sites = make_sites(tmp_path, [table], min_sites=1, forbidden_columns=[forbidden])
    Path(sites[0]["kit"], "mapping.yaml").write_text(MAPPING)
    (described,) = federate(sites).collect(Describe(), Description).values()
    assert "age" in described.columns and "sex" not in described.columns


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("columns: {smokr: x}", "maps 'smokr', which hospital-1.csv lacks. Did you mean 'smoker'"),
        ("columns: {age: Score}", "'age' and 'score' in hospital-1.csv would both be"),
        ("columns: {sex: {factor: 2}}", "converts 'sex', but .* in data row 1"),
        ("columns: {age: {factr: 2}}", "mapping.yaml.*Did you mean 'factor'"),
        ("columns: {age: {factor: 0}}", "mapping.yaml.*'factor' cannot be"),
        ("columns: {sex: {values: {m: a, M: b}}}", "'m' and 'M' mean the same"),
        ("age: Alter", "unknown key 'age'"),
    ],
)
def test_a_mistake_in_the_mapping_is_named(tmp_path, mapping, message):
    with pytest.raises(FlameError, match=message):
        read(tmp_path, patients(), mapping)


def test_the_manuals_example_is_a_valid_mapping(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "operator.md").read_text(encoding="utf-8")
    (tmp_path / "mapping.yaml").write_text(page.split("```yaml")[1].split("```")[0], "utf-8")
    assert SiteMapping.read(tmp_path).summary().startswith("3 columns renamed, 1 column recoded")


def test_check_reads_the_table_through_the_mapping(tmp_path, capsys):
    table = in_local_terms(patients())
    table.loc[0, "Befund"] = "unklar"
    (data,) = save(tmp_path, table)
    (tmp_path / "mapping.yaml").write_text(MAPPING)
    with showing():  # the folder is no whole kit, so nothing is dialled
        check(tmp_path, data, tmp_path / "state", None, CohortSettings(target="stage"))
    shown = capsys.readouterr().out
    assert "OK       Mapping: 4 columns renamed" in shown and "MCI (" in shown
    assert "Fewer than 5 patients here have 'unklar' in 'stage'" in shown
