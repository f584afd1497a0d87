"""Write docs/reference/settings.md from the code: python docs/write_settings.py"""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path

from flame_client.site.policy import Policy
from flame_common.study import Settings, Study
from flame_common.study.file import choices_of, setting_keys

PAGE = Path(__file__).parent / "reference" / "settings.md"
STUDY = """# Settings

`python docs/write_settings.py` writes this page from the code.

## Study

Set these in a study file, nested (`network: {rounds: 20}`) or dotted (`network.rounds: 20`), or
with `--set network.rounds=20`. Flags and `--set` override the file. A list is written `[a, b]`.
Paths in a study file start from that file's folder.
"""
POLICY = """## Site policy

A hospital sets these in `policy.yaml` in its kit, or in the file that `--policy` names.
The default `min_sites` is [higher](privacy.md#secure-aggregation) in a federation of over 6 sites.
"""


def meaning_of(kind, key):
    """The text under the field. Pydantic could read it, but would do so at every start."""
    *groups, name = key.split(".")
    for group in groups:
        kind = type(kind.model_fields[group].default)
    for owner in kind.__mro__[: kind.__mro__.index(Settings)]:
        for field, text in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
            is_field = isinstance(field, ast.AnnAssign) and field.target.id == name
            if is_field and isinstance(text, ast.Expr):
                return inspect.cleandoc(text.value.value)
    raise LookupError(f"{key} is not described.")


def table(kind):
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in setting_keys(kind):
        if not isinstance(field.default, Settings):
            default = (
                "" if field.default in (None, (), "") else json.dumps(field.default).strip('"')
            )
            choices = ", ".join(f"`{choice}`" for choice in choices_of(field))
            meaning = meaning_of(kind, key) + f" One of {choices}." * ("," in choices)
            rows.append(f"| `{key}` | {default} | {meaning} |")
    return "\n".join(rows) + "\n"


def page():
    return "\n".join([STUDY, table(Study), POLICY, table(Policy)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
