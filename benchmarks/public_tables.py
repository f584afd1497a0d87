"""The public tables of the accuracy benchmarks: how FLAME is told of each, and how pandas reads it.

Their creators: alzheimers_disease_data.csv, Rabie El Kharoua; CTG.xls, Ayres-de-Campos et al.;
heart/processed.*.data, Janosi, Steinbrunn, Pfisterer and Detrano; ad_data.csv, Craig-Schapiro et
al.; indo_rct.csv, Elmunzer et al.; paquid.csv, Letenneur et al.; diabetes130.csv.gz, Strack et al.
"""

from dataclasses import dataclass

import pandas as pd
import yaml

from benchmarks import CONFIGS

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


@dataclass
class Table:
    frame: pd.DataFrame
    target: str
    id: str | None = None
    ignore: tuple[str, ...] = ()

    def for_scikit_learn(self):
        left_out = [self.target, *self.ignore, *([self.id] if self.id else [])]
        features = self.frame.drop(columns=left_out)
        text = features.select_dtypes(exclude="number").columns
        labels = pd.factorize(self.frame[self.target], sort=True)[0]
        return features.astype(dict.fromkeys(text, "category")), labels


def _config(name):
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())


def heart_hospitals(folder):
    for name in HOSPITALS:
        path = folder / "heart" / f"processed.{name}.data"
        frame = pd.read_csv(path, names=_config("heart")["columns"], na_values="?")
        yield frame.assign(num=(frame["num"] > 0).astype(int)).drop(columns=["slope", "ca", "thal"])


def _ctg(folder):
    frame = pd.read_excel(folder / "CTG.xls", "Raw Data", engine="calamine").dropna(subset="NSP")
    return Table(frame[[*_config("ctg")["features"], "NSP"]].reset_index(drop=True), "NSP")


def _csv(name, *roles, **options):
    return lambda folder: Table(pd.read_csv(folder / name, **options), *roles)


def _paquid(folder):
    """Each person's first visit, and whether they were ever diagnosed."""
    visits = pd.read_csv(folder / "paquid.csv").drop(columns="rownames", errors="ignore")
    first = visits.sort_values(["ID", "age"]).drop_duplicates("ID").reset_index(drop=True)
    return Table(first, "dem", "ID", ("agedem",))


TABLES = {
    "alzheimers": _csv(
        "alzheimers_disease_data.csv", "Diagnosis", "PatientID", ("DoctorInCharge",)
    ),
    "ctg": _ctg,
    "heart": lambda folder: Table(pd.concat(heart_hospitals(folder), ignore_index=True), "num"),
    "ad_data": _csv("ad_data.csv", "Class", "rownames"),
    "indo_rct": _csv("indo_rct.csv", "outcome", "id", ("rownames", "bleed")),
    "paquid": _paquid,
    "diabetes130": _csv(
        "diabetes130.csv.gz",
        "readmitted",
        "patient_nbr",
        ("encounter_id",),
        na_values="?",
        keep_default_na=False,
        low_memory=False,
    ),
}
