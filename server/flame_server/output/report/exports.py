"""Every table of a rendered report as a CSV file, and every chart as an SVG file.

They are read back from the page, so a new table or chart needs nothing to be exported. All users'
text in the page is escaped, so each `<` there starts one of the templates' own tags.
"""

import csv
import html
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from flame_common.system.files import write_atomically
from flame_common.system.terminal import printable
from flame_server.output.charts.style import INK
from flame_server.output.csv import spreadsheet_of

INDEX = "index.csv"
_NUMBER = re.compile(r"−?\d[\d,]*(\.\d+)?(e[−+]\d+)?")
_MARGIN, _LINE, _LETTER = 12, 17, 7.2  # in the SVG's own units


class Export(NamedTuple):
    name: str
    section: str
    title: str
    data: bytes


def write_exports(folder: Path, page: str) -> None:
    """An earlier report's files go, and any that the user has put beside them stay."""
    exports = list(exports_of(page))
    if (folder / INDEX).is_file():
        lines = (folder / INDEX).read_text("utf-8-sig", "replace").splitlines()
        stale = {row[0] for row in csv.reader(lines) if row} - {each.name for each in exports}
        for file in folder.iterdir():
            if file.name in stale:
                file.unlink()
    for each in exports:
        write_atomically(folder / each.name, each.data)
    rows = [["file", "section", "title"], *([e.name, e.section, e.title] for e in exports)]
    write_atomically(folder / INDEX, spreadsheet_of(rows))


def exports_of(page: str) -> Iterator[Export]:
    """Named by section, and numbered from the second. The opening only repeats others' charts."""
    taken: Counter[tuple[str, str]] = Counter()
    for name, body in re.findall(r'<section id="([\w-]+)">(.*?)</section>', page, re.DOTALL):
        if not (heading := _inside("h2", body)):
            continue
        for kind, inside in re.findall(r"<(table|figure)\b[^>]*>(.*?)</\1>", body, re.DOTALL):
            is_table = kind == "table"
            title = _inside("caption" if is_table else "figcaption", inside)
            data = spreadsheet_of(_rows(inside)) if is_table else _picture(title, inside)
            taken[name, kind] += 1
            number = f"-{taken[name, kind]}" if taken[name, kind] > 1 else ""
            yield Export(f"{name}{number}.{'csv' if is_table else 'svg'}", heading, title, data)


def _text(markup: str) -> str:
    markup = re.sub(r"<details\b.*?</details>", "", markup, flags=re.DOTALL)  # paper has a copy
    markup = re.sub(r"<(br|small|p)\b", r" \g<0>", markup)
    return " ".join(printable(html.unescape(re.sub(r"<[^>]*>", "", markup))).split())


def _inside(tag: str, markup: str) -> str:
    found = re.search(rf"<{tag}>(.*?)</{tag}>", markup, re.DOTALL)
    return _text(found[1]) if found else ""


def _rows(table: str) -> Iterator[list[str]]:
    for row in re.findall(r"<tr\b[^>]*>(.*?)</tr>", table, re.DOTALL):
        cells = []
        for tag, attributes, inside in re.findall(r"<(t[hd])\b([^>]*)>(.*?)</\1>", row, re.DOTALL):
            text, span = _text(inside), re.search(r'colspan="(\d+)"', attributes)
            if tag == "td" and "text" not in attributes and _NUMBER.fullmatch(text):
                text = text.replace("−", "-").replace(",", "")
            cells += [text, *[""] * (int(span[1]) - 1 if span else 0)]
        yield cells


def _picture(title: str, figure: str) -> bytes:
    """With the title and legend, which on the page are outside the drawing."""
    found = re.search(r'<svg viewBox="0 0 (\S+) (\S+)"([^>]*)>(.*)</svg>', figure, re.DOTALL)
    assert found
    width, height, top = float(found[1]), float(found[2]), float(_MARGIN)
    shapes = []

    def write(text: str, left: int, weight: int) -> None:
        nonlocal top
        for line in textwrap.wrap(text, int((width - left) / _LETTER)):
            shape = Markup(
                '<text x="{}" y="{}" font-size="12" font-weight="{}" fill="{}">{}</text>'
            )
            shapes.append(shape.format(left, top + 12, weight, INK, line))
            top += _LINE

    write(title, 0, 600)
    shapes.append(Markup(f'<g transform="translate(0 {top + 4})"{found[3]}>{found[4]}</g>'))
    top += height + 8
    keys = r'<i class="(\w+)" style="color: (#\w+)"></i>(.*?)</li>'
    for style, colour, label in re.findall(keys, figure, re.DOTALL):
        shapes.append(_swatch(style, colour, top + 8))
        write(_text(label), 24, 400)
    size = width + 2 * _MARGIN, top + _MARGIN
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'width="{size[0]:g}pt" height="{size[1]:g}pt" viewBox="0 0 {size[0]:g} {size[1]:g}" '
        'font-family="Arial, Helvetica, sans-serif"><rect width="100%" height="100%" fill="white"/>'
        f'<g transform="translate({_MARGIN})">{"".join(shapes)}</g></svg>\n'
    ).encode(errors="replace")


def _swatch(style: str, colour: str, y: float) -> Markup:
    if style in ("line", "dashed"):
        dashes = ' stroke-dasharray="5 3"' if style == "dashed" else ""
        return Markup(f'<path d="M0 {y}h18" stroke="{colour}" stroke-width="2.5"{dashes}/>')
    return Markup(f'<circle cx="9" cy="{y}" r="5" fill="{colour}"/>')
