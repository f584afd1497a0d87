"""Table 1 against pandas on the pooled rows, and what its sums show of a synthetic patient."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_common.computations.table1 import Characteristics, CountRanges, centre_of
from flame_common.data.table1 import Table1, lines
from flame_common.protocol.requests import Scope
from flame_common.study import Study
from flame_server.analyses.table1 import tabulate
from flame_server.analyses.table1.counts import printable_counts
from flame_server.analyses.table1.groups import plan_groups
from flame_server.output.table1 import excerpt_of, write_table1
from flame_server.preprocessing import prepare
from support.reconstruction import explained
from support.sites import deploy, federate, make_sites
from support.transcript import of_kind, record


def cohort(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.3
    return pd.DataFrame(
        {
            "age": rng.normal(68 + 6 * ill, 9).round(),
            "crp": np.where(
                rng.random(rows) < 0.1, np.nan, rng.lognormal(1 + ill / 2, 0.6).round(1)
            ),
            "excess": rng.normal(-2 - ill, 3).round(2),
            "dose": rng.binomial(2, 0.25, rows) * 12.5,
            "diabetes": (rng.random(rows) < 0.2 + 0.2 * ill) * 1,
            "rare": (~ill & (rng.random(rows) < 0.05)) * 1,
            "smoker": rng.choice(["never", "=former", "current", None], rows),
            "tick": np.where(rng.random(rows) < 0.4, "x", None),
            "stage": np.where(ill, "ill", "well"),
        }
    )


def described(folder, table, *, sites=None, policy=None, **settings):
    nodes = make_sites(folder, sites or [table[n::3] for n in range(3)], **policy or {})
    federation = federate(nodes, id="none", **settings)
    prepare(federation, Study(target="stage", **settings))
    return tabulate(federation)


def by_name(table1):
    return {each.name: each for each in table1.characteristics}


def columns_of(table):
    return [table, *(rows for _, rows in table.groupby("stage"))]


@pytest.fixture(scope="module")
def table1(tmp_path_factory):
    return described(tmp_path_factory.mktemp("table1"), cohort())


def test_without_noise_it_is_what_pandas_gives(tmp_path):
    table = cohort()
    found = described(tmp_path, table, policy={"min_cell_noise": 0}, privacy={"cell_noise": 0})
    assert found.patients == tuple(map(len, columns_of(table)))
    for name in ("age", "excess", "dose"):
        amount, values = by_name(found)[name].amount, [rows[name] for rows in columns_of(table)]
        near = {"abs": 0.01 * values[0].std()}
        assert amount.mean == pytest.approx([v.mean() for v in values], **near)
        assert amount.sd == pytest.approx([v.std() for v in values], **near)
        for share, quartile in {0.25: amount.q1, 0.5: amount.median, 0.75: amount.q3}.items():
            assert quartile == pytest.approx(
                [v.quantile(share) for v in values], abs=3 * near["abs"]
            )
        _, ill, well = values
        smd = (well.mean() - ill.mean()) / np.sqrt((well.var() + ill.var()) / 2)
        assert amount.smd == pytest.approx(smd, abs=0.005)
    (flag,) = by_name(found)["diabetes"].levels
    assert flag.patients == tuple(rows["diabetes"].sum() for rows in columns_of(table))
    ill, well = table.groupby("stage")["diabetes"].mean()
    assert flag.smd == pytest.approx(
        (well - ill) / np.sqrt((ill - ill**2 + well - well**2) / 2), abs=1e-3
    )
    for level in by_name(found)["smoker"].levels:
        shares = [rows["smoker"].value_counts(normalize=True) for rows in columns_of(table)]
        assert level.percent == pytest.approx([100 * s[level.level] for s in shares], abs=0.051)


def test_under_noise_it_stays_well_within_sampling_error(table1):
    for at, rows in enumerate(columns_of(cohort())):
        assert table1.patients[at] == len(rows)
        for name in ("age", "crp", "excess", "dose"):
            amount, values = by_name(table1)[name].amount, rows[name].dropna()
            assert amount.mean[at] == pytest.approx(values.mean(), abs=values.sem())
            assert amount.sd[at] == pytest.approx(values.std(), rel=0.05)
            for share, quartile in {0.25: amount.q1, 0.5: amount.median, 0.75: amount.q3}.items():
                low, high = values.quantile([share - 0.02, share + 0.02])
                assert low - 0.051 <= quartile[at] <= high + 0.051
        for name in ("crp", "smoker"):
            assert abs(by_name(table1)[name].missing.patients[at] - rows[name].isna().sum()) <= 4
    assert by_name(table1)["age"].missing is None
    assert "noise of about a patient" in " ".join(table1.notes)


def test_counts_add_up_and_small_ones_are_withheld(table1):
    smoker, tick = by_name(table1)["smoker"], by_name(table1)["tick"]
    assert [level.level for level in tick.levels] == ["x", "Left blank"] and not tick.missing
    for rows in ([*smoker.levels, smoker.missing], tick.levels):
        counts = np.array([row.patients for row in rows])
        assert tuple(counts.sum(axis=0)) == table1.patients
        assert (counts[:, 0] == counts[:, 1:].sum(axis=1)).all()
    (rare,) = (line for line in lines(table1) if line.name == "rare")
    assert rare.cells[1] == "<5" and not rare.smd


def test_subtraction_gives_the_same_for_every_small_count():
    found = [
        printable_counts(np.array([[n, 30.0], [50 - n, 40]]), np.array([50, 70]), 5)
        for n in range(5)
    ]
    assert all((each == found[0]).all() for each in found)


@given(st.lists(st.lists(st.floats(-3, 40), min_size=3, max_size=3), min_size=1, max_size=9))
def test_any_noisy_counts_are_made_to_add_up(noisy):
    counts = printable_counts(np.array(noisy), np.array([10, 25, 300]), 5)
    assert counts.min() >= 0 and list(counts.sum(axis=0)) == [10, 25, 300]


def planned(*patients, sites=None, repeated=0):
    """Each class's training, validation and test patients, and those outside the scope."""
    strata = {"patients": np.array(patients, float).T, "repeated": np.full(len(patients), repeated)}
    strata["sites"] = np.array(sites or [3] * len(patients))
    return plan_groups(strata, Scope(min_sites=3), sites_differ=False)


def test_a_rare_or_local_class_has_no_column_nor_can_it_be_found_by_subtraction():
    large, small, rare = (200, 50, 60, 0), (40, 10, 12, 0), (0, 0, 0, 3)
    assert planned(large, small, rare).of_strata == (0, 1, 1)
    assert planned(large, small, rare).cautions == (1, 2.5)
    assert planned(small, large, large, sites=[1, 3, 3]).of_strata == (1, 0, 1)
    assert planned(large, (5, 1, 2, 0)).of_strata == planned(large).of_strata * 2 == (0, 0)
    assert planned(large, (0, 0, 0, 0), small).of_strata == (0, 0, 1)
    assert len(planned(*[large] * 30).patients) == 12
    assert planned(large, (50, 10, 0, 0), repeated=1).cautions == (1, 2.5)


def test_with_one_large_class_there_is_only_the_overall_column(tmp_path):
    table = cohort(300).assign(stage=["ill"] * 9 + ["well"] * 291)
    found = described(tmp_path, table, classes=["ill", "well"])
    assert (found.columns, found.patients) == (("Overall",), (300,))
    assert {len(line.cells) for line in lines(found)} == {1}


def test_a_column_that_a_site_lacks_is_described_as_recorded(tmp_path):
    table = cohort(800)
    sites = [*(table[n::4] for n in range(3)), table[3::4].drop(columns=["age", "diabetes"])]
    found, recorded = described(tmp_path, table, sites=sites), pd.concat(sites[:3])
    age, (flag,) = by_name(found)["age"], by_name(found)["diabetes"].levels
    assert age.amount.mean == pytest.approx(
        [r["age"].mean() for r in columns_of(recorded)], abs=0.4
    )
    assert flag.percent == pytest.approx(
        [100 * r["diabetes"].mean() for r in columns_of(recorded)], abs=2
    )
    assert flag.patients == (None,) * 3  # they would give the fourth site's outcomes
    assert [line.cells for line in lines(found) if line.name == "age"][2] == ["25%", "", ""]
    assert "not those drawn" in found.notes[-1]


def test_the_csv_is_whole_and_safe_and_the_report_is_cut(table1, tmp_path):
    many = [
        each.model_copy(update={"name": f"{each.name}{n}"})
        for n in range(9)
        for each in table1.characteristics
    ]
    metrics = {"target": "stage", "importance": {"tick8": 1}}
    metrics["table1"] = table1.model_dump() | {"characteristics": many}
    write_table1(tmp_path, metrics)
    written = pd.read_csv(tmp_path / "table1.csv", keep_default_na=False)
    assert list(written.columns[3:]) == ["Overall", "stage = ill", "stage = well", "smd"]
    assert written["characteristic"].nunique() == len(many) + 2
    assert "'=former" in set(written["level"])
    shown = excerpt_of(metrics)
    assert len(shown.characteristics) == 40 and shown.characteristics[-1][0].name == "tick8"


NAMES = [f"x{n}" for n in range(120)]


def lone_test_patients(folder, **options):
    """The share of four patients' values that Table 1's sums explain, given every other patient's.

    Each is the only one of their class who is in no training sum. Half the values are flags.
    """
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(480, len(NAMES))).round(3), columns=NAMES)
    table[NAMES[60:]] = (table[NAMES[60:]] > 0) * 1
    table["stage"], table["part"] = [*"abcd"] * 120, ["test"] * 4 + ["train"] * 476
    split = {"column": "part", "validation": 0}
    _, seen = record(lambda: described(folder, table, split=split, **options))
    (each,), others = of_kind(seen, Characteristics), table[4:].groupby("stage")
    lone, numbers = table[:4], each.setup.inputs.numbers[:60]
    centre, reach = np.array([centre_of(number) for number in numbers]).T
    known = [
        (rows[NAMES[:60]].clip(*np.transpose([n.limits for n in numbers]), axis=1) - centre).sum()
        for _, rows in others
    ]
    amounts = each.totals["distances"].T * reach - np.array(known)
    flags = each.totals["counts"][120:].reshape(60, 3, 4).transpose(1, 2, 0)
    ones = others[NAMES[60:]].sum().to_numpy()
    flags = (flags[1] - ones) - (flags[0] - (119 - ones))

    # The first range of each amount covers its limits, and so holds all four patients.
    first = of_kind(seen, CountRanges)[0]
    ranges, places = first.request.arrays["ranges"], []
    for (at, _, whole, exponent), counts in zip(ranges, first.totals["counts"], strict=True):
        edges = (whole + np.arange(11)) * 10.0**exponent
        left = counts - np.histogram(table[NAMES[at]][4:].clip(*numbers[at].limits), edges)[0]
        middles = (edges[1:] + edges[:-1]) / 2
        places.append(left @ (middles * np.exp(-(middles**2) / 8)))
    places = np.array(places)[ranges[:, 1] < 0][None]
    truth, zeros = lone[NAMES].to_numpy(), np.zeros((4, 60))
    return [
        explained(amounts, truth[:, :60], zeros),
        explained(flags, truth[:, 60:], zeros),
        explained(places, truth[:, :60].sum(axis=0), zeros[0]),
    ]


def test_the_difference_from_the_training_rows_does_not_show_a_patient(tmp_path):
    assert max(lone_test_patients(tmp_path)) < 0.1


def test_it_does_without_noise(tmp_path):
    exact = {"policy": {"min_cell_noise": 0}, "privacy": {"cell_noise": 0}}
    amounts, flags, _ = lone_test_patients(tmp_path, **exact)
    assert min(amounts, flags) > 0.9


def test_after_a_site_drops_out_the_noise_is_raised_and_the_table_says_so(tmp_path):
    table, asked = cohort(400), []

    def intercept(site, message, answer):
        asked.append(message.content["fields"]["kind"])
        return None if site == 1 and "Grow" in asked else answer()

    sites = make_sites(tmp_path, [table[n::4] for n in range(4)])
    brief = {"network__model": "none", "trees__rounds": 2, "federation__wait": 0, "id": "none"}
    metrics, seen = record(lambda: deploy(tmp_path / "run", sites, intercept, **brief))
    found = Table1.model_validate(metrics["table1"])
    assert found.patients[0] == 300 and found.notes[0] == "The table lacks the patients of 1 site."
    assert of_kind(seen, Characteristics)[0].request.cautions == (2.5, 2.5)


def test_a_mean_that_rests_on_a_few_outliers_is_withheld(tmp_path):
    table, rng = cohort(150), np.random.default_rng(3)
    table = table.assign(skewed=rng.lognormal(0, 1.3, 150), even=rng.normal(size=150))
    found = by_name(described(tmp_path, table))
    assert set(found["skewed"].amount.sd) == {None}
    assert found["skewed"].amount.median[0] == pytest.approx(table["skewed"].median(), rel=0.2)
    assert found["even"].amount.sd[0] == pytest.approx(table["even"].std(), rel=0.1)


def test_numbers_are_printed_as_a_journal_would(tmp_path):
    rng = np.random.default_rng(0)
    table = cohort(1200)[["stage"]].assign(
        year=rng.integers(1997, 2003, 1200), volume=rng.normal(33_000, 4000, 1200).round(1)
    )
    found = described(tmp_path, table, policy={"min_cell_noise": 0}, privacy={"cell_noise": 0})
    cells = {(line.name, line.statistic): line.cells[0] for line in lines(found)}
    year, volume = table["year"], table["volume"]
    assert cells["Patients", "n"] == "1200"
    assert cells["year", "mean (SD)"] == f"{year.mean():.1f} ({year.std():.1f})"
    assert cells["year", "median (quartiles)"].endswith(" (1998 to 2001)")
    assert cells["volume", "mean (SD)"] == f"{volume.mean():,.0f} ({volume.std():.0f})"
