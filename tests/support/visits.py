"""Small synthetic tables with a row for each visit."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

HISTORY = {"target": "stage", "id": "id", "visits.time": "year", "visits.unit": "years"}
FORECAST = {
    **HISTORY,
    "conversion.landmark": 2,
    "conversion.years": 3,
    "conversion.from_stage": ["MCI"],
    "conversion.to_stage": ["AD"],
}


def visits(patients=150, seed=0):
    """Irregular visits. Those who will convert start like the others, but their score falls."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(patients), rng.integers(4, 14, patients))
    steps = pd.Series(rng.uniform(0.4, 1.1, len(who))).groupby(who).cumsum()
    year = (steps - steps.groupby(who).transform("first")).round(2).to_numpy()
    onset = np.where(rng.random(patients) < 0.45, rng.uniform(1, 5, patients), np.inf)[who]
    score = rng.normal(26, 6, patients)[who] - 2 * year * np.isfinite(onset)
    table = pd.DataFrame(
        {
            "id": [f"P{seed}-{n}" for n in who],
            "year": year,
            "score": (score + rng.normal(0, 0.3, len(who))).round(1),
            "volume": rng.normal(1500, 100, len(who)).round(1),
            "schooling": rng.integers(8, 20, patients)[who],
            "smoker": rng.choice(["never", "former", "current"], len(who)),
            "stage": np.where(year >= onset, "AD", "MCI"),
        }
    )
    for name in ("volume", "smoker"):
        table[name] = table[name].mask(rng.random(len(who)) < 0.3)
    return table


def forecast_auc(model):
    """On new patients of whom it is known whether they converted within `FORECAST`."""
    table = visits(300, seed=9)
    last = table[table["stage"] == "MCI"].groupby("id", sort=False)["year"].max()
    onset = table[table["stage"] == "AD"].groupby("id")["year"].min().reindex(last.index)
    converted = (onset > 2) & (onset <= 5)
    known = converted | (last >= 5)
    return roc_auc_score(converted[known], model.predict_proba(table)[known.to_numpy(), 1])


def adnimerge(patients=260, seed=0):
    """A table with an ADNIMERGE export's columns and quirks, and each patient's true outcome."""
    rng, rows, outcomes = np.random.default_rng(seed), [], {}
    for rid in range(2, patients + 2):
        start = rng.choice(["CN", "SMC", "EMCI", "LMCI", "AD"], p=[0.1, 0.05, 0.35, 0.4, 0.1])
        months = [0, 6, 12, 24, 36, 48][: rng.choice([2, 4, 5, 6, 6, 6])]
        is_mci = start.endswith("MCI")
        onset = 0 if start == "AD" else rng.choice([12, 24, 36, 48, 99, 99]) if is_mci else 99
        outcomes[rid] = (
            "already_converted" if start == "AD"
            else "other_stage" if not is_mci
            else "converted" if onset <= min(36, months[-1])
            else "stable" if months[-1] >= 36
            else "no_follow_up" if months[-1] == 6 and rid % 3 == 0  # whose DX is blank then
            else "censored"
        )  # fmt: skip
        enrolled = pd.Timestamp("2006-01-01") + pd.Timedelta(days=int(rng.integers(2000)))
        ill = float(onset <= 36)
        fixed = {
            "RID": rid,
            "PTID": f"{rid % 7:03}_S_{rid:04}",
            "SITE": rid % 7,
            "DX_bl": start,
            "AGE": round(rng.normal(73, 7), 1),
            "PTGENDER": rng.choice(["Male", "Female"]),
            "PTEDUCAT": rng.integers(8, 21),
            "PTMARRY": rng.choice(["Married", "Widowed", "Divorced"]),
            "APOE4": rng.integers(3),
        }
        for month in months:
            stage = "Dementia" if month >= onset else "MCI" if is_mci else rng.choice(["CN", "NL"])
            if month == onset > 0 and rid % 2:
                stage = "MCI to Dementia"
            scores = {
                name: round(abs(rng.normal(mean * (1 + 0.25 * ill * sign), mean / 5)), 1)
                for name, (mean, sign) in _MEASURES.items()
            }
            for name in rng.choice(list(scores), 4):
                scores[name] = rng.choice(["", " ", "-4", "-1"])
            date = enrolled + pd.Timedelta(days=int(month * 30.4 + bool(month) * rng.normal(0, 15)))
            rows.append(
                {
                    **fixed,
                    "VISCODE": f"m{month:02}" if month else "bl",
                    "EXAMDATE": f"{date:%Y-%m-%d}",
                    "Years_bl": round((date - enrolled).days / 365.25, 5),
                    "DX": "" if month in (0, 6) and start != "AD" and rid % 3 == 0 else stage,
                    **scores,
                    **{f"RAVLT_{n}": rng.integers(-4, 9) for n in ("learning", "forgetting")},
                    "RAVLT_perc_forgetting": round(rng.normal(50, 40), 2),
                    "ABETA": rng.choice([">1700", "<200", "", f"{rng.uniform(200, 1700):.1f}"]),
                    "TAU": rng.choice(["<80", " ", f"{rng.uniform(80, 900):.1f}"]),
                    "PTAU": rng.choice(["<8", "", f"{rng.uniform(8, 90):.2f}"]),
                }
            )
    return pd.DataFrame(rows).sample(frac=1, random_state=seed), pd.Series(outcomes)


# The mean of each, and which way it lies in those who convert.
_MEASURES = {
    **{"CDRSB": (2, 1), "ADAS11": (10, 1), "ADAS13": (16, 1), "FAQ": (4, 1), "MMSE": (26, -0.3)},
    **{"RAVLT_immediate": (35, -1), "FDG": (1.2, 0), "AV45": (1.2, 0), "Hippocampus": (6800, -1)},
    **dict.fromkeys(["Ventricles", "Entorhinal", "Fusiform", "MidTemp"], (20_000, 0)),
    **dict.fromkeys(["WholeBrain", "ICV"], (1.2e6, 0)),
}
