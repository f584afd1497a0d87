"""What a coordinator that records every total can read from the trees' cells.

The record is set beside the truth, which only the test can see: each cell's exact content, and how
many patients it rests on.
"""

from dataclasses import dataclass

import numpy as np
import pytest

from flame_client import answers
from flame_common.computations.trees import CountBins, Grow
from flame_common.trees.cells import Cells
from flame_server.federation.federation import Federation
from support.sites import deploy, make_sites
from support.tables import patients


@dataclass
class Record:
    seen: np.ndarray
    exact: np.ndarray
    patients: np.ndarray


def record_a_run(folder, policy, **settings):
    """Returns a record of all cells of the gradient histograms, and one of the bins' counts."""
    parts, records = [], {Grow: [], CountBins: []}

    def add_up(cells, walk, rows, terms, original=Cells.add_up):
        exact = original(cells, walk, rows, terms)
        parts.append((exact, original(cells, walk, rows, np.ones_like(terms[:, :1]))))
        return exact

    def summands(request, session, original=answers.summands):
        answer = original(request, session)
        if isinstance(request, CountBins):
            parts.append((answer["bins"][:, None], answer["bins"][:, None]))
        return answer

    def total(federation, request, original=Federation.sum):
        parts.clear()
        totals = original(federation, request)
        if type(request) in records:
            exact, count = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
            seen = totals["bins" if isinstance(request, CountBins) else "histograms"]
            records[type(request)].append((seen.reshape(exact.shape), exact, count))
        return totals

    sites = make_sites(folder, [patients(120, seed) for seed in range(5)], **policy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cells, "add_up", add_up)
        patch.setattr(answers, "summands", summands)
        patch.setattr(Federation, "sum", total)
        # Enough rounds for hundreds of small cells, wherever the noise takes the trees.
        deploy(folder / "run", sites, network__model="none", trees__rounds=40, **settings)
    return [
        Record(*(np.concatenate(column).squeeze() for column in zip(*rounds, strict=True)))
        for rounds in records.values()
    ]


def assert_small_cells_are_hidden(histograms, bins):
    small = (histograms.patients > 0) & (histograms.patients < 5)
    errors = (histograms.seen - histograms.exact)[small]
    assert len(errors) > 500
    # No small cell shows its content, even to two digits.
    assert np.abs(errors).max(axis=1).min() > 0.01
    # Nor does any size of cell have less noise, from which a small one could be subtracted.
    for fewest, most in ((0, 0), (1, 1), (2, 4), (5, np.inf)):
        chosen = (histograms.patients >= fewest) & (histograms.patients <= most)
        assert (histograms.seen - histograms.exact)[chosen].std() > 0.47
    # A count is a whole number, so rounding can guess it; but not reliably.
    small = bins.patients < 5
    assert (np.rint(bins.seen) != bins.exact)[small].mean() > 0.25


@pytest.fixture(scope="module")
def protected(tmp_path_factory):
    return record_a_run(tmp_path_factory.mktemp("protected"), {})


@pytest.fixture(scope="module")
def unprotected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unprotected")
    return record_a_run(folder, {"min_cell_noise": 0}, privacy__cell_noise=0)


def test_no_cell_under_five_patients_can_be_read_in_a_default_run(protected):
    assert_small_cells_are_hidden(*protected)


def test_the_same_check_fails_with_the_protection_off(unprotected):
    with pytest.raises(AssertionError):
        assert_small_cells_are_hidden(*unprotected)
    assert np.array_equal(unprotected[0].seen, unprotected[0].exact)


def share_linked(histograms):
    """A lone patient's gradient recurs in a cell of each input. Told which cells hold one
    patient, how often is the nearest in content among the next ten such the same patient's?"""
    seen, exact = (cells[histograms.patients == 1] for cells in (histograms.seen, histograms.exact))
    linked, by_luck = [], []
    for cell in range(len(seen) - 10):
        others = slice(cell + 1, cell + 11)
        is_same = (exact[others] == exact[cell]).all(axis=1)
        if is_same.any():
            linked.append(is_same[np.square(seen[others] - seen[cell]).sum(axis=1).argmin()])
            by_luck.append(is_same.mean())
    return np.mean(linked), np.mean(by_luck)


def test_a_lone_patients_gradient_no_longer_links_their_values(protected, unprotected):
    assert share_linked(unprotected[0])[0] == 1
    linked, by_luck = share_linked(protected[0])
    assert linked < by_luck + 0.2
