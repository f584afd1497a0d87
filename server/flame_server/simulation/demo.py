"""A synthetic cohort in the shape of the FLAME paper's ADNI table, which may not be passed on.

Every value is generated. The means are plausible for each stage but are not estimates from
patients, so a score on this cohort says nothing about a score on real ones.
"""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.csv
from numpy.typing import NDArray

STAGES = ("CN", "SMC", "EMCI", "LMCI", "AD")

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

_PAPER_STAGE_COUNTS = (417, 106, 310, 562, 342)
_TEST_SHARE = 0.2
_IDS_PER_SEED = 1_000_000
_POPULATION_SEED = 1737
_N_EMPTY_MEASURES = 17
_N_ANATOMY_FACTORS = 8
_MISSING_SCAN_SHARE = 0.04


class _Marker(NamedTuple):
    stage_means: tuple[float, ...]
    stage_spreads: tuple[float, ...]
    # Correlation with the patient's severity within a stage, which ties the markers together.
    loading: float
    bounds: tuple[float, float]
    step: float
    missing_share: float


_MARKERS = {
    "FDG_PET": _Marker((1.31, 1.32, 1.28, 1.21, 1.07), (0.12,) * 5, -0.4, (0.6, 1.8), 1e-4, 0.25),
    "CDRSB": _Marker((-0.1, 0, 1.2, 1.7, 4.4), (0.25, 0.3, 0.7, 0.9, 1.6), 0.5, (0, 18), 0.5, 0),
    "ADAS11": _Marker((6, 5.6, 7.6, 12, 19.5), (2.8, 2.7, 3, 4, 6.5), 0.6, (0, 70), 1 / 3, 0.005),
    "MMSE": _Marker((29.2, 29.1, 28.4, 27, 23.2), (1.2, 1.3, 1.6, 1.8, 2.1), -0.5, (0, 30), 1, 0),
    "RAVLT_immediate": _Marker((44, 46, 40, 31, 23), (9, 9, 9, 8, 7), -0.6, (0, 75), 1, 0.005),
    "RAVLT_learning": _Marker((5.9, 6.1, 5.3, 3.4, 1.8), (2.2,) * 5, -0.5, (-2, 12), 1, 0.005),
    "RAVLT_perc_forgetting": _Marker((34, 36, 46, 70, 94), (26,) * 5, 0.5, (0, 100), 1, 0.005),
    "Age": _Marker((74.8, 71.5, 70.5, 74, 75), (5.7, 5.5, 7, 7.5, 7.8), 0.1, (54, 92), 0.1, 0),
    "Year_education": _Marker((16.3, 16.8, 16, 15.9, 15.2), (2.8,) * 5, -0.1, (4, 20), 1, 0),
}

# Name: healthy mean in mm³, and its relative change from no atrophy to that typical of AD.
_SUMMARY_VOLUMES = {
    "Ventricles": (33_000, 0.42),
    "Hippocampus": (7_400, -0.25),
    "WholeBrain": (1_040_000, -0.07),
    "Entorhinal": (3_850, -0.3),
    "Fusiform": (18_000, -0.14),
    "MidTemp": (20_300, -0.16),
    "Intra cranial volume": (1_520_000, 0),
}

# FreeSurfer's regions. Alzheimer's disease shrinks the vulnerable ones and widens the ventricles.
_VULNERABLE_CORTEX = (
    "Entorhinal", "Fusiform", "InferiorParietal", "InferiorTemporal", "MiddleTemporal",
    "Parahippocampal", "Precuneus", "TemporalPole",
)  # fmt: skip
_CORTEX = (
    *_VULNERABLE_CORTEX, "Bankssts", "CaudalAnteriorCingulate", "CaudalMiddleFrontal", "Cuneus",
    "FrontalPole", "Insula", "IsthmusCingulate", "LateralOccipital", "LateralOrbitofrontal",
    "Lingual", "MedialOrbitofrontal", "Paracentral", "ParsOpercularis", "ParsOrbitalis",
    "ParsTriangularis", "Pericalcarine", "Postcentral", "PosteriorCingulate", "Precentral",
    "RostralAnteriorCingulate", "RostralMiddleFrontal", "SuperiorFrontal", "SuperiorParietal",
    "SuperiorTemporal", "Supramarginal", "TransverseTemporal",
)  # fmt: skip
_PAIRED_VOLUMES = {
    "Pallidum": 1_600, "Putamen": 4_700, "Caudate": 3_500, "Thalamus": 6_200, "Amygdala": 1_450,
    "Hippocampus": 3_700, "AccumbensArea": 480, "VentralDC": 3_700, "ChoroidPlexus": 1_900,
    "Vessel": 70, "LateralVentricle": 15_800, "InferiorLateralVentricle": 700,
    "CerebellumCortex": 48_000, "CerebellumWM": 13_000, "CerebralCortex": 205_000,
    "CerebralWM": 225_000, "CorticalGM": 205_000, "CorticalWM": 220_000, "Undetermined": 30,
    "WMHypoIntensities": 2_800, "NonWMHypoIntensities": 40, "Interior": 900, "Subiculum": 560,
    "Presubiculum": 400, "Fimbria": 55, "DentateGyrus": 490, "HippocampalFissure": 50,
    "Claustrum": 800,
}  # fmt: skip
_MIDLINE_VOLUMES = {
    "Brainstem": 20_500, "Csf": 1_400, "ThirdVentricle": 1_700, "FourthVentricle": 2_000,
    "FifthVentricle": 10, "OpticChiasm": 300, "CorpusCallosumAnterior": 760,
    "CorpusCallosumMidAnterior": 360, "CorpusCallosumCentral": 350,
    "CorpusCallosumMidPosterior": 320, "CorpusCallosumPosterior": 880, "TotalGM": 570_000,
    "SubcorticalGM": 160_000, "SupraTentorial": 980_000, "WMHypoIntensities": 5_600,
    "NonWMHypoIntensities": 80, "Icv": 1_520_000,
}  # fmt: skip
_VULNERABLE = (*_VULNERABLE_CORTEX, "Amygdala", "Hippocampus", "Subiculum", "DentateGyrus")
_SIDES = ("Right", "Left")


def synthetic_cohort(seed: int, rows: int = 1737) -> pd.DataFrame:
    """Draw patients from one fixed population. Up to a million rows, seeds share no `RID`."""
    rng = np.random.default_rng(seed)
    counts = _apportion(rows, np.array(_PAPER_STAGE_COUNTS))
    test_counts = _apportion(round(rows * _TEST_SHARE), counts)
    order = rng.permutation(rows)
    stage = np.repeat(np.arange(len(STAGES)), counts)[order]
    is_test = np.concatenate([np.arange(n) < k for n, k in zip(counts, test_counts, strict=True)])
    severity = rng.standard_normal(rows)
    is_male = rng.random(rows) < np.take((0.5, 0.42, 0.55, 0.61, 0.55), stage)
    markers = _markers(rng, stage, severity)
    age, education = markers.pop("Age"), markers.pop("Year_education")
    return pd.DataFrame(
        {
            "RID": seed * _IDS_PER_SEED + np.arange(1, rows + 1),
            "Test_data": is_test[order].astype(np.int64),
            "Diagnosis": np.take(STAGES, stage),
            **markers,
            "Age": age,
            "Gender": np.where(is_male, "Male", "Female"),
            "Year_education": education,
            **_background(rng, stage),
            **_scans(rng, stage, severity, age, is_male),
        }
    )


def _apportion(total: int, weights: _Integers) -> _Integers:
    """Split `total` in proportion to `weights`, by largest remainder."""
    shares: _Integers
    shares, remainders = np.divmod(total * weights, weights.sum())
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares


def _markers(rng: np.random.Generator, stage: _Integers, severity: _Floats) -> dict[str, _Floats]:
    drawn = {}
    for name, marker in _MARKERS.items():
        noise = rng.standard_normal(len(stage)) * np.sqrt(1 - marker.loading**2)
        deviation = np.take(marker.stage_spreads, stage) * (marker.loading * severity + noise)
        values = np.take(marker.stage_means, stage) + deviation
        values = np.round(values.clip(*marker.bounds) / marker.step) * marker.step
        drawn[name] = np.where(rng.random(len(stage)) < marker.missing_share, np.nan, values)

    # ADAS13 is ADAS11 plus two items, delayed recall among them, so it is never the smaller.
    extra_items = rng.normal(np.take((3.3, 3.2, 4.4, 7.4, 10.3), stage) + 0.8 * severity, 1.5)
    adas13 = drawn["ADAS11"] + extra_items.round().clip(0, 15)
    # Forgetting counts the words lost from the last of five trials, which holds at most 15.
    last_trial = (drawn["RAVLT_immediate"] / 5 + drawn["RAVLT_learning"] / 2.5).round().clip(1, 15)
    forgotten = (last_trial * drawn["RAVLT_perc_forgetting"] / 100).round()
    return {
        "FDG_PET": drawn["FDG_PET"].round(4),
        "CDRSB": drawn["CDRSB"],
        "ADAS11": drawn["ADAS11"].round(2),
        "ADAS13": adas13.round(2),
        "MMSE": drawn["MMSE"],
        "RAVLT_immediate": drawn["RAVLT_immediate"],
        "RAVLT_learning": drawn["RAVLT_learning"] + 0.0,  # Adding zero turns -0.0 into 0.0.
        "RAVLT_forgetting": forgotten,
        "RAVLT_perc_forgetting": (100 * forgotten / last_trial).round(2),
        "Age": drawn["Age"].round(1),
        "Year_education": drawn["Year_education"],
    }


def _background(rng: np.random.Generator, stage: _Integers) -> dict[str, NDArray[np.generic]]:
    def categories(shares: dict[str, float]) -> NDArray[np.str_]:
        return rng.choice(list(shares), len(stage), p=list(shares.values()))

    e4_alleles = rng.binomial(2, np.take((0.15, 0.17, 0.25, 0.34, 0.43), stage))
    return {
        "Ethnicity": categories({"Not Hisp/Latino": 0.96, "Hisp/Latino": 0.034, "Unknown": 0.006}),
        "Race": categories({"White": 0.925, "Black": 0.045, "Asian": 0.018, "Other": 0.012}),
        "Marital_status": categories(
            {"Married": 0.755, "Widowed": 0.12, "Divorced": 0.09, "Never married": 0.035}
        ),
        "High_risk_ApoE4": np.where(rng.random(len(stage)) < 0.007, np.nan, e4_alleles),
    }


def _scan_measures(population: np.random.Generator) -> dict[str, tuple[float, float]]:
    """Each MRI measure's healthy mean and its relative change in AD."""

    def change(region: str) -> float:
        if "Ventricle" in region:
            return population.uniform(0.05, 0.35)
        return -population.uniform(*((0.06, 0.16) if region in _VULNERABLE else (0, 0.03)))

    measures = {}
    for (region, mean), side in product(_PAIRED_VOLUMES.items(), _SIDES):
        measures[f"Volume (WM Parcellation) of {side}{region}"] = (float(mean), change(region))
    for region, mean in _MIDLINE_VOLUMES.items():
        measures[f"Volume (WM Parcellation) of {region}"] = (mean, change(region))
    for region in _CORTEX:
        area, thickness = population.uniform(400, 5_000), population.uniform(1.9, 3.2)
        loss = change(region)
        kinds = {
            "Volume (Cortical Parcellation)": (area * thickness, loss),
            "Surface Area": (area, loss / 4),
            "Cortical Thickness Average": (thickness, loss * 3 / 4),
            "Cortical Thickness Standard Deviation": (thickness / 4, 0),
        }
        measures |= {f"{kind} of {side}{region}": kinds[kind] for kind in kinds for side in _SIDES}
    return measures


def _scans(
    rng: np.random.Generator,
    stage: _Integers,
    severity: _Floats,
    age: _Floats,
    is_male: NDArray[np.bool_],
) -> dict[str, _Floats]:
    """Log-normal measures that share atrophy, head size and a few factors of anatomy."""
    population = np.random.default_rng(_POPULATION_SEED)
    measures = _SUMMARY_VOLUMES | _scan_measures(population)
    means, changes = np.array(list(measures.values())).T
    scales_with_head = np.array(["Thickness" not in name for name in measures])
    # Whole-brain totals and thicknesses vary less between people than small volumes do.
    spreads = np.where(scales_with_head & (means < 100_000), 0.07, 0.025) + changes.clip(0) / 2
    anatomy_loadings = population.normal(0, 0.35, (_N_ANATOMY_FACTORS, len(measures)))
    # ADNI enrolled SMC and EMCI in later phases, on other scanners, which biases some measures.
    scanner_bias = population.normal(0, 0.3, len(measures))
    empty = population.choice(
        np.flatnonzero([" of " in name and means[i] < 1_000 for i, name in enumerate(measures)]),
        _N_EMPTY_MEASURES,
        replace=False,
    )

    rows = len(stage)
    atrophy = np.take((0, -0.03, 0.12, 0.55, 1), stage) + 0.15 * severity + 0.02 * (age - 74)
    atrophy += rng.normal(0, 0.3, rows)
    head_size = rng.normal(0.11 * (is_male - 0.5), 0.07)
    newer_scanner = rng.random(rows) < np.take((0.45, 0.95, 0.95, 0.25, 0.45), stage)
    variation = rng.standard_normal((rows, _N_ANATOMY_FACTORS)) @ anatomy_loadings
    variation += rng.standard_normal(variation.shape) + np.outer(newer_scanner, scanner_bias)
    values = means * np.exp(
        np.outer(atrophy, changes) + np.outer(head_size, scales_with_head) + spreads * variation
    )
    values = np.where(scales_with_head, values.round(), values.round(3))
    values[rng.random(rows) < _MISSING_SCAN_SHARE] = np.nan
    # The regional summaries fail quality control together, more often than a scan is missing.
    values[rng.random(rows) < 0.1, 1 : len(_SUMMARY_VOLUMES) - 1] = np.nan
    values[:, empty] = np.nan
    return dict(zip(measures, values.T, strict=True))


def write_study(folder: Path) -> dict[str, object]:
    """Write the cohort, and return settings that only describe it: the demo shows the defaults."""
    folder.mkdir(parents=True, exist_ok=True)
    cohort = folder / "cohort.csv"
    table = synthetic_cohort(seed=0).drop(columns="Test_data")
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table), cohort)  # pandas takes a second
    return {
        "name": "synthetic-demo",
        "synthetic": True,
        "data": [cohort],
        "target": "Diagnosis",
        "classes": STAGES,
    }
