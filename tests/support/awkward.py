"""Synthetic tables in every format, and patients whose cells could change how others are read."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat

from support.tables import patients

ODD = 5  # the awkward patient's id
CODES = {"sex": {1: "F", 2: "M"}, "smoker": {1: "never", 2: "former", 3: "current"}}
SCALES = {"pain": {0: "none", 10: "worst"}}
# Each goes into every cell of a patient but the id, the label and the time, or into one of them.
TEXTS = [
    *("1,5", "987,5", "1.234,5", "1,100", "2.5", "<8", "12%", "0042", "(1.5)", "inf", "1e400"),
    *("12345678901234567890", "unknown", "Total", "stage", "-999", "", "NA", "é", "5'10\""),
    *("a;b;c;d;e;f;g;h;i;j;k;l;m", "two\nlines", '{"ImportId":"x"}', "\x01", "2020-01-31"),
]
NUMBERS = [7.0, 0.5, -999.0, 1e300, 2.0**60, np.nan]
# What no writer of tables would produce.
LINES = [
    b'5,"never closed,1,1,1,1,1,1,1,CN',
    b"5,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,CN",
    b"5,70",
    b"5,70,20,1,F,caf\xe9,1,1,1,1,CN",
    b"5,\x81\x00\xff,,,,,,,,,AD",
    b",years,points,mm3,,,g/l,,,,",
    b"5," + b"x" * 200_000 + b",,,,,,,,,AD",
]


def cohort_table(rows, seed=0):
    """`density` has three decimals, which could be thousands, and `band` holds limits alone."""
    rng, table = np.random.default_rng(seed), patients(rows, seed)
    added = {
        "density": [f"1.{n}" for n in rng.integers(100, 400, rows)],
        "pain": rng.choice([0, 10], rows),
        "band": rng.choice(["<30", ">30"], rows),
        "town": rng.choice(["Köln", "Mainz"], rows),
    }
    return table.drop(columns="stage").assign(**added, stage=table["stage"])


def with_patient(table, changes, at, repeats=1, like=0):
    """Another's rows under a new id, with some cells changed."""
    own = table[table["patient_id"] == table["patient_id"].iloc[like]]
    odd = pd.concat([own] * repeats).astype(object).assign(**{"patient_id": ODD} | changes)
    return pd.concat([table[:at].astype(object), odd, table[at:].astype(object)], ignore_index=True)


def awkward_tables(table, seed, count, *, codes=False, kept=("patient_id", "stage", "year")):
    """Yield what is odd about one more patient, and the table with them in it."""
    rng = np.random.default_rng(seed)
    values = [*NUMBERS, *TEXTS[:4]] if codes else [*TEXTS, *NUMBERS]
    for number, choice in enumerate(rng.permutation(len(values))[:count]):
        value = values[choice]
        changes = {name: value for name in table if name not in kept}
        if codes and isinstance(value, str):  # a variable's type is the file's, not a patient's
            changes = {"density": value, "band": value}
        if number % 4 == 3:
            changes[rng.choice([name for name in kept if name in table])] = np.nan
        at = (0, len(table) // 2, len(table))[number % 3]
        repeats = 1 if pd.isna(changes.get("patient_id", ODD)) else rng.choice([1, 12])
        yield (value, at), with_patient(table, changes, at, repeats, rng.integers(len(table)))


def as_csv(table, separator=","):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([table.columns, *_rows(table)])
    return out.getvalue().encode()


def _rows(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


def write_excel(table, path):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [list(table.columns), *_rows(table)]:
        sheet.append([None if cell == "\x01" else cell for cell in row])
    book.save(path)


def write_parquet(table, path):
    """As a program would, which gives a column the type that holds all its cells."""
    table = table.infer_objects()
    mixed = table.select_dtypes(object, exclude="str")
    table.assign(**mixed.astype("str")).to_parquet(path)


def _coded(write):
    def write_codes(table, path):
        table = table.copy()
        for name, labels in CODES.items():
            codes = {label: code for code, label in labels.items()}
            table[name] = table[name].map(lambda cell, codes=codes: codes.get(cell, cell))
        texts = [name for name in ("density", "band", "town", "stage") if name in table]
        types = {name: "str" if name in texts else float for name in table}
        labelled = {name: labels for name, labels in (CODES | SCALES).items() if name in table}
        write(table.astype(types), path, variable_value_labels=labelled)

    return write_codes


WRITERS = {
    "commas": lambda table, path: path.write_bytes(as_csv(table)),
    "semicolons": lambda table, path: path.write_bytes(as_csv(table, ";")),
    "Excel": write_excel,
    "Parquet": write_parquet,
    "SPSS": _coded(pyreadstat.write_sav),
    "Stata": _coded(pyreadstat.write_dta),
}
