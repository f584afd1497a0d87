"""Default survival and continuous studies, against the truth and against pooled models.

    pip install scikit-survival catboost
    python -m benchmarks.outcomes risks|synthetic|tcga|survival|continuous FOLDER [--seeds 0 1]

For `tcga`, FOLDER holds FLamby's brca.csv and train_test_split.csv, from The Cancer Genome Atlas.
Otherwise it holds the files PACKAGE/ITEM.csv of Vincent Arel-Bundock's Rdatasets collection, in
which each R package's manual credits a table's creators. No default was chosen on these tables.
Keep it so: the survival package's pbc, colon, veteran and nwtco, scikit-learn's diabetes,
modeldata's concrete, AER's NMES1988 and MASS's Boston are the ones to tune on.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from flame_server import simulate

_BRIEF = {"report.enabled": False, "sites_alone": False, "importance_rows": 0}
_MOST_TRAINING, _MOST_TEST = 1500, 4000
# The time, the rule for the event, and the columns that are ids or follow from the outcome.
SURVIVAL = {
    "MASS/Melanoma": ("time", "status == 1", "status"),
    "survival/cancer": ("time", "status == 2", "status inst"),
    "survival/flchain": ("futime", "death == 1", "death chapter"),
    "survival/gbsg": ("rfstime", "status == 1", "status pid"),
    "survival/mgus2": ("futime", "death == 1", "death id ptime pstat"),
    "survival/nafld1": ("futime", "status == 1", "status id case.id"),
    "survival/rotterdam": ("dtime", "death == 1", "death pid rtime recur"),
}
# The target, and its predictors.
CONTINUOUS = {
    "causaldata/nhefs": (
        "wt82_71",
        "qsmk sex race age education smokeintensity smokeyrs exercise active wt71 ht",
    ),
    "datasets/quakes": ("mag", "lat long depth stations"),
    "ggplot2/diamonds": ("price", "carat cut color clarity depth table x y z"),
    "ISLR/Wage": ("wage", "year age maritl race education jobclass health health_ins"),
    "mosaicData/HELPrct": ("cesd", "age sex d1 g1b homeless i1 indtot mcs pcs pss_fr substance"),
    "openintro/babies": ("bwt", "gestation parity age height weight smoke"),
}


def train(table, seed, settings=None, **flags):
    """The table's target is `outcome`, and any time is `followed`."""
    time, settings = "followed" if "followed" in table else None, _BRIEF | (settings or {})
    with tempfile.TemporaryDirectory() as scratch:
        flags |= {"seed": seed, "settings": settings, "out": Path(scratch, "run")}
        return simulate(data=table, target="outcome", time=time, id="none", **flags).model


def survival_table(folder, name):
    time, event, others = SURVIVAL[name]
    table = pd.read_csv(folder / f"{name}.csv").drop(columns="rownames")
    outcome = {"followed": table[time], "outcome": table.eval(event).astype(int)}
    return table.drop(columns=[time, *others.split()]).assign(**outcome)


def split(table, seed):
    """Two thirds train, and all the others test, within the limits."""
    table, size = table.sample(frac=1, random_state=seed), min(len(table) * 2 // 3, _MOST_TRAINING)
    return table[:size], table[size : size + _MOST_TEST]


def pooled_inputs(known, fresh):
    both = pd.concat([known, fresh]).drop(columns=["followed", "outcome"], errors="ignore")
    both = pd.get_dummies(both).astype(float)
    own = both[: len(known)]
    both = (both.fillna(own.median()) - own.mean()) / own.std().replace(0, 1)
    return np.split(both.to_numpy(), [len(known)])


def c_indices(model, known, fresh, seed):
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.metrics import concordance_index_censored
    from sksurv.util import Surv

    inputs, asked = pooled_inputs(known, fresh)
    observed = Surv.from_arrays(known["outcome"] == 1, known["followed"])
    forest = RandomSurvivalForest(min_samples_leaf=15, low_memory=True, random_state=seed)
    risks = {
        "flame": model.predict(fresh),
        "cox": CoxPHSurvivalAnalysis(alpha=1).fit(inputs, observed).predict(asked),
        "forest": forest.fit(inputs, observed).predict(asked),
    }
    truth = fresh["outcome"] == 1, fresh["followed"]
    return {name: concordance_index_censored(*truth, own)[0] for name, own in risks.items()}


def incidence(table, horizon):
    """Aalen and Johansen's estimate, which is Kaplan and Meier's if nothing competes."""
    followed, causes = table["followed"].to_numpy(), table["outcome"].to_numpy()
    times = np.unique(followed[(causes > 0) & (followed <= horizon)])[:, None]
    at_risk = (followed >= times).sum(axis=1)
    events, leaving = (((followed == times) & own).sum(axis=1) for own in (causes == 1, causes > 0))
    return np.append(1, np.cumprod(1 - leaving / at_risk))[:-1] @ (events / at_risk)


def risks(folder, seed):
    mgus = pd.read_csv(folder / "survival/mgus2.csv")
    mgus = mgus[["age", "sex", "dxyr", "hgb", "creat", "mspike"]].assign(
        followed=mgus["ptime"], outcome=np.where(mgus["pstat"], 1, 2 * mgus["death"])
    )
    for name, table, horizon, competing in (
        ("rotterdam", survival_table(folder, "survival/rotterdam"), 3652, []),
        ("mgus2", mgus, 240, [2]),
    ):
        model = train(table, seed, {"outcome.competing": competing, "outcome.horizons": horizon})
        yield name, {"flame": model.predict(table).mean(), "observed": incidence(table, horizon)}


def synthetic(_, seed):
    """Half are censored, and those at high risk sooner. The errors are at the median time."""
    rng, size = np.random.default_rng(seed), 1500
    values = rng.normal(size=(size + _MOST_TEST, 8)).round(2)
    a, b, c, d = values.T[:4]
    for name, scores in (
        ("linear", 0.8 * a - 0.5 * b + 0.3 * c),
        ("nonlinear", 0.6 * a + (b > 0.5) + 0.5 * c * d - 0.3),
    ):
        events = 10 * (rng.exponential(size=len(a)) / np.exp(scores)) ** (1 / 1.5)
        ends = rng.uniform(0, 18, len(a)) * np.exp(-0.3 * a)
        table = pd.DataFrame(values).add_prefix("x")
        table = table.assign(followed=np.minimum(events, ends), outcome=(events <= ends) * 1)
        horizon = float(np.median(events))
        truth = 1 - np.exp(-((horizon / 10) ** 1.5) * np.exp(scores[size:]))
        errors = train(table[:size], seed).predict_risk(table[size:], [horizon])[:, 0] - truth
        censored = 1 - table["outcome"].mean()
        yield name, {"censored": censored, "bias": errors.mean(), "error": np.abs(errors).mean()}


def tcga(folder, seed):
    table = pd.read_csv(folder / "brca.csv").merge(pd.read_csv(folder / "train_test_split.csv"))
    table = table.rename(columns={"T": "followed", "E": "outcome"})
    known, fresh = (table[table["fold"] == part] for part in ("train", "test"))
    regions = known["fold2"].str[-1]
    known, fresh = (own.drop(columns=["pid", "fold", "fold2"]) for own in (known, fresh))
    model = train(known.assign(region=regions), seed, site_column="region")
    yield "Fed-TCGA-BRCA", c_indices(model, known, fresh, seed)


def survival(folder, seed):
    for name in SURVIVAL:
        known, fresh = split(survival_table(folder, name), seed)
        yield name, c_indices(train(known, seed), known, fresh, seed)


def continuous(folder, seed):
    from catboost import CatBoostRegressor

    for name, (target, features) in CONTINUOUS.items():
        table = pd.read_csv(folder / f"{name}.csv").dropna(subset=target)
        known, fresh = split(table[features.split()].assign(outcome=table[target]), seed)
        model, (inputs, asked) = train(known, seed), pooled_inputs(known, fresh)
        pooled = {
            "ridge": RidgeCV(np.logspace(-2, 3, 11)),
            "catboost": CatBoostRegressor(verbose=0, thread_count=1, allow_writing_files=False),
        }
        found = {"flame": model.predict(fresh)}
        found |= {n: own.fit(inputs, known["outcome"]).predict(asked) for n, own in pooled.items()}
        covered = fresh["outcome"].between(*model.predict_interval(fresh).T).mean()
        figures = {n: r2_score(fresh["outcome"], own) for n, own in found.items()}
        yield name, figures | {"covered": covered}


def main():
    parts = {part.__name__: part for part in (risks, synthetic, tcga, survival, continuous)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    given, found = parser.parse_args(), {}
    for seed in given.seeds:
        for name, figures in parts[given.part](given.folder, seed):
            print(name, seed, *(f"{key} {value:.4f}" for key, value in figures.items()), flush=True)
            found[name, seed] = figures
    by_table = pd.DataFrame(found).T.groupby(level=0).mean()
    print(by_table.round(4), by_table.mean().round(4).to_string(), sep="\n")


if __name__ == "__main__":
    main()
