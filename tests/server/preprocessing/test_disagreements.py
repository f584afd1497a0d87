"""Hospitals whose tables disagree, and the limits that are checked before training."""

from pathlib import Path

import numpy as np
import pytest

from flame_common.computations.preprocessing import Census
from flame_common.data.cohort import Cohort
from flame_common.data.limits import MAX_FEATURES, MAX_INPUTS
from flame_common.errors import FlameError
from flame_common.study import MAX_CLASSES, MAX_SITES, Study
from flame_common.study.file import load_study, update
from flame_common.transport.wire import MAX_MESSAGE_BYTES
from flame_server.preprocessing import prepare
from flame_server.simulation import demo
from flame_server.simulation.dealing import deal
from flame_server.simulation.disagreements import compare_hospitals
from flame_server.simulation.staging import stage
from flame_server.storage.folder import RunFolder
from support.local import kind_of, round_of, rounds_of, study_on
from support.sites import deploy, federate, make_sites
from support.tables import patients, save


def three(**changes):
    """The last hospital's columns are changed."""
    tables = [patients(120, n).assign(stroke=np.arange(120) % 2) for n in range(3)]
    return [*tables[:2], tables[2].assign(**changes)]


def prepared(folder, tables, **settings):
    return prepare(
        federate(make_sites(folder, tables), **settings), Study(target="stage", **settings)
    )


def staged(folder, tables, **settings):
    return stage(Study(target="stage", data=save(folder, *tables), **settings), folder)


def test_other_spellings_of_names_levels_and_labels_change_nothing(tmp_path, caplog):
    tables = [table.assign(stage=table["stage"].eq("AD").astype(int)) for table in three()]

    def without_noise(folder, tables):
        federation = federate(
            make_sites(folder, tables, min_cell_noise=0), privacy={"cell_noise": 0}
        )
        return prepare(federation, Study(target="stage"))

    tidy = without_noise(tmp_path / "a", tables)
    last = tables[2].assign(sex=tables[2]["sex"].str.lower(), stage=tables[2]["stage"] * 1.0)
    last = last.iloc[:, ::-1].rename(columns={"smoker": " smoker ", "stage": "STAGE"})
    untidy = without_noise(tmp_path / "b", [*tables[:2], last])
    assert set(untidy.inputs.features) == set(tidy.inputs.features)
    assert (untidy.rows, untidy.inputs.classes) == (tidy.rows, ("0", "1"))
    assert not untidy.warnings and not caplog.text


def test_the_operator_learns_of_a_column_that_their_site_lacks(tmp_path, caplog):
    tables = three()
    tables[2] = tables[2].rename(columns={"smoker": "smokes"})
    warnings = prepared(tmp_path, tables).warnings
    assert "'smoker' is left out: it is missing or withheld at site-003." in warnings
    (told,) = caplog.messages  # and the others do not hear of 'smokes'
    assert "hospital-3.csv lacks 'smoker'" in told and "Did you mean 'smokes'" in told


@pytest.mark.parametrize("codes", [{"F": "female", "M": "male"}, {"F": 2, "M": 1}])
def test_levels_that_are_coded_apart_are_pointed_out_to_both_sides(tmp_path, caplog, codes):
    tables = three(sex=lambda table: table["sex"].map(codes))
    (warning,) = prepared(tmp_path, tables, categorical=("sex",)).warnings
    assert (
        "F, M at site-001, site-002, but 2 labels that no other site shares at site-003" in warning
    )
    own = ", ".join(sorted(map(str, codes.values())))
    assert f"'sex' in different ways. This site has {own}, and sites share F, M." in caplog.text


@pytest.mark.parametrize(
    ("codings", "said"),
    [
        (["FM", "FM", "xy", "xy"], "F, M at site-001, site-002, but x, y at site-003, site-004"),
        (["01", "01", "21"], "but 1 and 1 label that no other site shares at site-003"),
        (["FM", "xy"], "at site-001, site-002 have labels that no other site shares"),
    ],
)
def test_codings_are_compared_without_the_labels_that_stay_at_home(tmp_path, codings, said):
    tables = [patients(120, n).assign(sex=[a, b, b] * 40) for n, (a, b) in enumerate(codings)]
    settings = {"categorical": ("sex",)}
    federation = federate(make_sites(tmp_path, tables, min_sites=2), **settings)
    (warning,) = prepare(federation, Study(target="stage", **settings)).warnings
    assert said in warning


def test_words_at_one_site_and_numbers_at_another_are_shown_to_the_operators(tmp_path, caplog):
    with pytest.raises(FlameError, match=r"'sex' .* text at site-001, site-002, .*mapping") as stop:
        prepared(tmp_path, three(sex=[1, 2] * 60))
    assert "This site has F, M" in caplog.text and "F, M" not in str(stop.value)


def test_a_column_that_is_empty_or_part_words_at_one_site_is_pointed_out(tmp_path):
    empty, worded = prepared(tmp_path, three(age=None, stroke=[0, 1, "unsure"] * 40)).warnings
    assert empty == "'age' is empty at site-003."
    assert "'stroke' holds numbers at site-001, site-002" in worded


@pytest.mark.parametrize("start", [prepared, staged])
def test_labels_that_are_coded_apart_stop_the_study_unless_all_are_listed(tmp_path, start):
    tables = three(stage=[1, 2] * 60)
    with pytest.raises(FlameError, match=r"'stage' holds AD, CN, MCI at .*, but 1, 2 at"):
        start(tmp_path / "a", tables)
    start(tmp_path / "b", tables, classes={"well": ("CN", "1"), "ill": ("MCI", "AD", "2")})


def test_labels_that_are_shifted_by_one_are_pointed_out(tmp_path):
    tables = [
        table.assign(stage=table["stage"].eq("CN") + n // 2) for n, table in enumerate(three())
    ]
    assert "0, 1 at site-001, site-002, but 1, 2 at" in prepared(tmp_path, tables).warnings[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"score": 0}, "'score' is 0 in every row"),
        ({"stroke": 0}, "'stroke' is 0 in every row"),
        ({"volume": lambda table: table["volume"] / 1000}, "'volume' has a median of 1."),
        ({"age": lambda table: table["age"] * 2.2}, "'age' has a median of 1"),
        ({"stroke": [1, 2] * 60}, "'stroke' holds only 1 and 2"),
    ],
)
def test_another_unit_is_told_to_that_operator_once_and_to_a_researcher(
    tmp_path, caplog, change, said
):
    federation = federate(make_sites(tmp_path, three(**change)))
    schema = prepare(federation, Study(target="stage")).inputs
    for number in "12":  # each new setup starts a new session
        federation.use_schema(schema.model_copy(update={"labels": {"AD": (number,)}}))
        federation.sum(Census())
    assert [message for message in caplog.messages if "At this site" in message] == [
        caplog.messages[0]
    ]
    assert said in caplog.messages[0]
    caplog.clear()
    staged(tmp_path, three(**change))
    (warning,) = caplog.messages
    assert warning.startswith(f"At hospital-3.csv, {said}")


def test_switzerlands_cholesterol_is_the_one_warning_of_the_heart_study(
    public_data, tmp_path, caplog
):
    config = Path(__file__).parents[3] / "configs" / "heart.yaml"
    data = {"data": sorted((public_data / "heart").iterdir())}
    stage(load_study(config, data), tmp_path)
    assert not caplog.messages  # the file lists that zero as missing
    stage(update(load_study(config, data), missing=()), tmp_path)
    (warning,) = caplog.messages
    assert "switzerland.data, 'chol' is 0 in every row" in warning


def test_hospitals_that_differ_only_in_their_case_mix_raise_no_alarm(tmp_path, caplog):
    settings = demo.write_study(tmp_path)
    study = load_study(None, settings)
    whole = Cohort.read(study.data[0], study.cohort)
    for seed in range(2):
        sites, _ = deal(whole, load_study(None, {**settings, "seed": seed}))
        by_column = load_study(None, {**settings, "site_column": "hospital"})
        table = whole.table.copy().assign(hospital=sites.astype(str))
        compare_hospitals(by_column, [Cohort(whole.source, by_column.cohort, table)])
    assert not caplog.text


def test_rows_with_no_label_are_counted_and_a_class_too_rare_to_split_is_named(tmp_path):
    tables = three()
    tables[0].loc[:6, "stage"] = [None] * 6 + ["FTD"]
    found = prepared(tmp_path, tables, classes=("CN", "MCI", "AD", "FTD"))
    assert (found.unlabelled, sum(map(sum, found.rows.values()))) == (6, 354)
    assert "Class 'FTD' has fewer than 5 training patients" in found.warnings[0]


def test_a_class_too_rare_to_release_is_named_to_its_operator_alone(tmp_path, caplog):
    tables = three()
    tables[0].loc[:1, "stage"] = "FTD"
    with pytest.raises(FlameError, match=r"2 rows have a label .* `classes`") as refusal:
        prepared(tmp_path, tables)
    assert "'FTD'" in caplog.text and "FTD" not in str(refusal.value)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("limits.MAX_FEATURES", 5, "has 7 possible features, and a study can have 5"),
        ("limits.MAX_INPUTS", 8, "make 9 inputs"),
        ("limits.MAX_CLASSES", 3, "over all sites has 4 different values"),
    ],
)
def test_a_study_past_a_limit_is_refused_before_training(
    tmp_path, monkeypatch, limit, value, message
):
    monkeypatch.setattr(f"flame_common.data.{limit}", value)
    asked = set()

    def record(site, message, answer):
        asked.add(kind_of(message))
        return answer()

    with pytest.raises(FlameError, match=message):
        study_on(tmp_path, *three(stage=["CN", "MCI", "FTD"] * 40), intercept=record)
    assert not asked & {"Train", "Grow"}


def test_no_usable_row_at_any_site_is_a_clear_failure(tmp_path):
    with pytest.raises(FlameError, match="has no row with a value in 'stage'"):
        staged(tmp_path, [patients(50).assign(stage=None)])
    tables = [table.assign(held="test") for table in three()]
    with pytest.raises(FlameError, match="Class 'AD' has no training rows"):
        prepared(tmp_path, tables, split={"column": "held"})


def test_a_round_with_no_training_row_fails_clearly_and_the_last_one_is_kept(tmp_path):
    held = [np.arange(120) % 5 == 0] * 2 + [True] * 3
    tables = [patients(120, n).assign(held=own) for n, own in enumerate(held)]
    sites = make_sites(tmp_path, tables, min_sites=1)
    settings = {"split__column": "held", "federation__quorum": 3}

    def lose_those_that_train(site, message, answer):
        is_lost = site <= 2 and kind_of(message) == "Train" and round_of(message) > 1
        return None if is_lost else answer()

    with pytest.raises(FlameError, match="No site that answered round 2 has training rows"):
        deploy(tmp_path / "run", sites, lose_those_that_train, trees__mode="none", **settings)
    arrays = RunFolder(tmp_path / "run").restore().arrays
    assert [line["round"] for line in rounds_of(tmp_path / "run")] == [1]
    assert arrays and all(np.isfinite(array).all() for array in arrays.values())


def test_the_limits_page_states_the_codes_limits():
    page = (Path(__file__).parents[3] / "docs/reference/limits.md").read_text(encoding="utf-8")
    stated = [MAX_SITES, MAX_CLASSES, MAX_FEATURES, MAX_INPUTS, MAX_MESSAGE_BYTES >> 20]
    assert [limit for limit in stated if f"| {limit:,} " not in page] == []
