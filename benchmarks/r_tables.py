"""Clinical and biomedical tables to tune on. No default under ε was chosen on them; keep it so.

They are the files PACKAGE/ITEM.csv of Vincent Arel-Bundock's Rdatasets collection. Each R package's
manual credits a table's creators. Columns that follow from the outcome are ignored.
"""

from functools import partial

import pandas as pd

from benchmarks.public_tables import Table

_ROLES = {
    "AER/NMES1988": ("health",),
    "causaldata/nhefs": ("death", "seqn", ("yrdth", "modth", "dadth")),
    "dslabs/brca": ("y",),
    "dslabs/tissue_gene_expression": ("y",),
    "MASS/biopsy": ("class", "ID"),
    "MASS/birthwt": ("low", None, ("bwt",)),
    "MASS/Melanoma": ("status", None, ("time",)),
    "MASS/Pima.tr2": ("type",),
    "medicaldata/blood_storage": ("Recurrence", None, ("Censor", "TimeToRecurrence")),
    "modeldata/cells": ("class", None, ("case",)),
    "modeldata/hepatic_injury_qsar": ("class",),
    "modeldata/ischemic_stroke": ("stroke",),
    "modeldata/pd_speech": ("class",),
    "mosaicData/HELPrct": ("substance", "id"),
    "mosaicData/Whickham": ("outcome",),
    "survival/flchain": ("death", None, ("futime", "chapter")),
    "survival/gbsg": ("status", "pid", ("rfstime",)),
    "survival/mgus2": ("death", "id", ("ptime", "pstat", "futime")),
    "survival/nafld1": ("status", "id", ("futime", "case.id")),
    "survival/nwtco": ("rel", "seqno", ("edrel", "in.subcohort")),
    "survival/pbc": ("stage", "id", ("time", "status")),
    "survival/rotterdam": ("recur", "pid", ("rtime", "dtime", "death")),
    "vcdExtra/ICU": ("died",),
}
# Only for differential privacy, which needs thousands of patients.
_MORE_ROLES = {
    "AER/HealthInsurance": ("health",),
    "AER/SmokeBan": ("smoker",),
    "asaur/prostateSurvival": ("status", None, ("survTime",)),
    "Ecdat/MedExp": ("physlim",),
}
_OF_2000_OR_MORE = (
    *("AER/NMES1988", "modeldata/cells", "survival/flchain"),
    *("survival/nafld1", "survival/nwtco", "survival/rotterdam"),
)


def _read(name, folder):
    target, *others = (_ROLES | _MORE_ROLES)[name]
    frame = pd.read_csv(folder / f"{name}.csv").drop(columns="rownames").dropna(subset=target)
    return Table(frame.reset_index(drop=True), target, *others)


FROM_R = {name: partial(_read, name) for name in _ROLES}
LARGE = {name: partial(_read, name) for name in (*_OF_2000_OR_MORE, *_MORE_ROLES)}
