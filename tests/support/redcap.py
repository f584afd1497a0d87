"""A synthetic REDCap project, in each form in which it can be exported."""

import numpy as np
import pandas as pd

DICTIONARY = """\
"Variable / Field Name","Form Name","Field Type","Field Label",\
"Choices, Calculations, OR Slider Labels","Text Validation Type OR Show Slider Number",Identifier?
study_no,intake,text,Study number,,,y
postcode,intake,text,Postcode,,integer,y
seen,intake,text,Date,,date_dmy,y
age,intake,text,<b>Age</b> (years),,integer,
smoking,intake,radio,Smoking,"1, Never | 2, Daily, or nearly | 3, Former | 9, Unknown",,
history,intake,checkbox,History,"1, Asthma | -2, Gout",,
sbp,vitals,text,Systolic pressure,,integer,
judged,outcome,text,Date,,date_dmy,
relapse,outcome,yesno,Did the patient relapse?,,,
"""
EVENTS = ("baseline_arm_1", "month_6_arm_1", "month_12_arm_1", "month_18_arm_1")
SMOKING = {1: "Never", 2: "Daily, or nearly", 3: "Former", 9: "Unknown"}
_STATUS = {0: "Incomplete", 1: "Unverified", 2: "Complete"}
_TICK = {0: "Unchecked", 1: "Checked"}
_LABELS = {
    "study_no": ("Study number", None),
    "redcap_event_name": (
        "Event Name",
        dict(zip(EVENTS, ("Baseline", "Month 6", "Month 12", "Month 18"), strict=True)),
    ),
    "redcap_data_access_group": ("Data Access Group", {"north": "North", "south": "South"}),
    "postcode": ("Postcode", None),
    "seen": ("Date", None),
    "age": ("Age (years)", None),
    "smoking": ("Smoking", SMOKING),
    "history___1": ("History (choice=Asthma)", _TICK),
    "history____2": ("History (choice=Gout)", _TICK),
    "intake_complete": ("Complete?", _STATUS),
    "sbp": ("Systolic pressure", None),
    "vitals_complete": ("Complete?", _STATUS),
    "judged": ("Date", None),
    "relapse": ("Did the patient relapse?", {0: "No", 1: "Yes"}),
    "outcome_complete": ("Complete?", _STATUS),
}


def flattened(patients=240, seed=0):
    """A row for each patient, as it stood when the outcome was recorded."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "study_no": np.arange(patients) + 1,
            "age": rng.integers(30, 90, patients),
            "smoking": rng.choice(list(SMOKING.values()), patients),
            "history___1": rng.integers(0, 2, patients),
            "history____2": rng.integers(0, 2, patients),
            "sbp": rng.integers(100, 170, patients),
        }
    )
    risk = (table["age"] - 60) / 5 + 2 * table["history___1"] - 1 + rng.logistic(size=patients)
    return table.assign(relapse=(risk > 0).astype(int))


def raw(flat):
    """The pressure at month 18, and the outcome form's status, give the outcome away."""
    codes, rows = {label: code for code, label in SMOKING.items()}, []
    for patient in flat.to_dict("records"):
        number, relapse, sbp = patient["study_no"], patient["relapse"], patient["sbp"]
        fixed = {name: patient[name] for name in ("age", "history___1", "history____2")}
        fixed |= {"smoking": codes[patient["smoking"]], "postcode": 10 + number % 7}
        events = [
            {**fixed, "seen": "2020-01-06", "intake_complete": 2, "sbp": 120},
            {"sbp": sbp},
            {"judged": "2021-01-04", "relapse": relapse, "outcome_complete": 1 + relapse},
            {"sbp": 100 + 80 * relapse},
        ]
        for event, values in zip(EVENTS, events, strict=True):
            own = {"study_no": number, "redcap_event_name": event, "vitals_complete": 2}
            own["redcap_data_access_group"] = ("north", "south")[number % 2]
            rows.append({**own, "history___1": 0, "history____2": 0, **values})
    return pd.DataFrame(rows, columns=list(_LABELS)).convert_dtypes()


def labelled(rows):
    columns = [
        (rows[name].map(labels) if labels else rows[name]).rename(header)
        for name, (header, labels) in _LABELS.items()
    ]
    return pd.concat(columns, axis=1)
