"""The PAQUID forecast against pooled Cox regression, on the same test patients.

    python -m benchmarks.paquid paquid.csv [--seeds N] [--set KEY=VALUE]...

paquid.csv is the PAQUID cohort (Letenneur et al.), from R's lcmm. The baselines' features and
outcomes are worked out here with pandas, with none of FLAME's code. It needs lifelines.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index

from flame_server import simulate

STUDY = Path(__file__).parent.parent / "configs" / "paquid.yaml"
SCORES = ["MMSE", "BVRT", "IST", "HIER", "CESD"]
SETTINGS = yaml.safe_load(STUDY.read_text())
LANDMARK, YEARS = (SETTINGS["conversion"][key] for key in ("landmark", "years"))
PENALTIES = {"Cox": 0.001, "ridge Cox": 0.1}


def trends(visits):
    found = {"age change": visits["age"].max() - visits["age"].min()}
    for name in SCORES:
        if len(seen := visits.dropna(subset=name)) > 1:
            found[f"{name} change"] = seen[name].iloc[-1] - seen[name].iloc[0]
            found[f"{name} slope"] = np.polyfit(seen["age"], seen[name], 1)[0]
    return found


def patients(table):
    """Each patient's last values, the same with their trends, and their follow-up."""
    table = table.sort_values("age")
    known = table[table["age"] - table.groupby("ID")["age"].transform("min") <= LANDMARK]
    first, last = table.groupby("ID").first(), known.groupby("ID")[SETTINGS["features"]].last()
    moves = pd.DataFrame({name: trends(visits) for name, visits in known.groupby("ID")}).T
    follow_up = pd.DataFrame(
        {"years": first["agedem"] - first["age"] - LANDMARK, "dem": first["dem"]}
    )
    return {"last values": last, "with trends": last.join(moves)}, follow_up


def compare(path, seed, settings):
    """Each model's C-index on the test patients, and its mean risk over all who are admitted."""
    table = pd.read_csv(path)
    with tempfile.TemporaryDirectory() as out:
        run = simulate(STUDY, data=path, seed=seed, settings=settings, out=out)
        split = pd.read_csv(run.folder / "split.csv")
        risks = {"FLAME": pd.Series(run.model.predict_proba(table)[:, 1], table["ID"].unique())}
    parts = split.groupby(table["ID"].to_numpy()[split["row"] - 1])["part"].first()
    train, test = parts.index[parts != "test"], parts.index[parts == "test"]
    designs, follow_up = patients(table)
    for (design, features), (name, penalty) in product(designs.items(), PENALTIES.items()):
        rows = features.fillna(features.loc[train].median()).join(follow_up)
        cox = CoxPHFitter(penalizer=penalty).fit(rows.loc[train], "years", "dem")
        risks[f"{name}, {design}"] = 1 - cox.predict_survival_function(rows, [YEARS]).iloc[0]
    years, events = follow_up.loc[test, "years"], follow_up.loc[test, "dem"]
    return (
        {name: concordance_index(years, -own[test], events) for name, own in risks.items()},
        {name: own[parts.index].mean() for name, own in risks.items()},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    chosen = {"split.test": 0.2, "sites_alone": False, "report.enabled": False}
    chosen |= dict(item.split("=", 1) for item in arguments.set)
    runs = [compare(arguments.file, seed, chosen) for seed in range(arguments.seeds)]
    indices, risks = map(pd.DataFrame, map(list, zip(*runs, strict=True)))
    lead = indices.rsub(indices["FLAME"], axis=0)
    summary = {"C-index": indices.mean(), "FLAME's lead": lead.mean(), "its error": lead.sem()}
    print(pd.DataFrame(summary | {"mean risk": risks.mean()}).round(4))
    admitted = patients(pd.read_csv(arguments.file))[1].query("years > 0")
    survival = KaplanMeierFitter().fit(admitted["years"], admitted["dem"]).predict(YEARS)
    print(f"Kaplan-Meier risk: {1 - survival:.4f}")
