"""The PAQUID forecast against pooled logistic regression, on the same test patients.

    python -m benchmarks.paquid paquid.csv [--seeds N] [--set KEY=VALUE]...

paquid.csv is the PAQUID cohort (Letenneur et al.), from R's lcmm. The baselines' features and
labels are worked out here with pandas, with none of FLAME's code.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from flame_server import simulate

STUDY = Path(__file__).parent.parent / "configs" / "paquid.yaml"
SCORES = ["MMSE", "BVRT", "IST", "HIER", "CESD"]


def trends(visits):
    found = {"years": visits["age"].max() - visits["age"].min()}
    for name in SCORES:
        if len(seen := visits.dropna(subset=name)) > 1:
            found[f"{name} change"] = seen[name].iloc[-1] - seen[name].iloc[0]
            found[f"{name} slope"] = np.polyfit(seen["age"], seen[name], 1)[0]
    return found


def patients(table):
    """Each patient's last values, the same with their trends, and whether they converted."""
    study = yaml.safe_load(STUDY.read_text())
    landmark, years = (study["conversion"][key] for key in ("landmark", "years"))
    table = table.sort_values("age")
    known = table[table["age"] - table.groupby("ID")["age"].transform("min") <= landmark]
    first, last = table.groupby("ID").first(), known.groupby("ID")[study["features"]].last()
    moves = pd.DataFrame({name: trends(visits) for name, visits in known.groupby("ID")}).T
    converted = first["dem"].eq(1) & (first["agedem"] - first["age"] <= landmark + years)
    return {"last values": last, "with trends": last.join(moves)}, converted


def compare(path, seed, settings):
    table = pd.read_csv(path)
    with tempfile.TemporaryDirectory() as out:
        run = simulate(STUDY, data=path, seed=seed, settings=settings, out=out)
        split = pd.read_csv(run.folder / "split.csv")
        p_converted = run.model.predict_proba(table)[:, 1]
    parts = split.groupby(table["ID"].to_numpy()[split["row"] - 1])["part"].first()
    train, test = parts.index[parts != "test"], parts.index[parts == "test"]
    designs, converted = patients(table)
    scores = {"FLAME": pd.Series(p_converted, table["ID"].unique())[test]}
    for name, features in designs.items():
        pooled = make_pipeline(
            SimpleImputer(strategy="median"), StandardScaler(), LogisticRegression()
        ).fit(features.loc[train], converted[train])
        scores[f"pooled, {name}"] = pooled.predict_proba(features.loc[test])[:, 1]
    members = {name: m["roc_auc"] for name, m in run.metrics["test"]["models"].items()}
    del members["fused"]
    return {name: roc_auc_score(converted[test], p) for name, p in scores.items()} | members


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    chosen = {"sites_alone": False, **dict(item.split("=", 1) for item in arguments.set)}
    runs = []
    for seed in range(arguments.seeds):
        runs.append(compare(arguments.file, seed, chosen))
        print(seed, *(f"{name} {auc:.3f}" for name, auc in runs[-1].items()), sep="  ", flush=True)
    aucs = pd.DataFrame(runs)
    lead = aucs.rsub(aucs["FLAME"], axis=0)
    summary = {"mean AUC": aucs.mean(), "FLAME's lead": lead.mean(), "its error": lead.sem()}
    print(pd.DataFrame(summary).round(4))
