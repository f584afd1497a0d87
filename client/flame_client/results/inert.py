"""Rewriting the coordinator's pages and tables, so that opening one runs and loads nothing."""

import re
from html import escape
from html.parser import HTMLParser

# A browser obeys the first policy whatever follows. It covers what a style sheet could load.
HEAD = (
    '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'\">\n"
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
)
_TAG = re.compile(
    "title|style|main|header|footer|section|nav|div|span|p|a|br|hr|h[1-6]|b|i|em|strong|small|sub"
    "|sup|code|abbr|ul|ol|li|dl|dt|dd|details|summary|figure|figcaption|img|table|caption|colgroup"
    "|col|thead|tbody|tfoot|tr|th|td|svg|g|defs|desc|use|path|rect|circle|line|polyline|polygon"
    "|text|tspan|clippath|image|lineargradient|stop"
)
_ATTRIBUTE = re.compile(
    "id|class|style|title|role|lang|alt|open|hidden|scope|tabindex|(col|row)?span|width|height|viewbox"
    "|preserveaspectratio|[cdr]?[xy][12]?|[dr]|points|transform|opacity|offset"
    "|(aria|data|fill|stroke|clip|font|text|stop)(-[a-z]+)*"
)
_LINKS = ("href", "xlink:href", "src")
_WITHIN_THE_PAGE = ("#", "data:image/png;")
# Wherever a spreadsheet of any country could start a cell. A signed number is no formula.
_FORMULA = re.compile(
    r'((?:^\ufeff?|[,;\t\r\n])"*)(?=[=@+-])(?![+-](?:inf|[\d.]+(?:e[+-]?\d+)?)?(?:[,\r\n]|$))'
)


class _Rewriter(HTMLParser):
    """Writes only listed tags and attributes. No other `<` comes out, however a browser parses."""

    def __init__(self) -> None:
        super().__init__()
        self.parts = [HEAD]
        self._inside = ""

    def _open(self, tag: str, attrs: list[tuple[str, str | None]], end: str) -> None:
        if _TAG.fullmatch(tag):
            kept = "".join(
                f' {name}="{escape(value or "")}"'
                for name, value in attrs
                if _ATTRIBUTE.fullmatch(name)
                or (name in _LINKS and (value or "").startswith(_WITHIN_THE_PAGE))
            )
            self.parts.append(f"<{tag}{kept}{end}")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._inside = tag
        self._open(tag, attrs, ">")

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._open(tag, attrs, "/>")

    def handle_endtag(self, tag: str) -> None:
        self._inside = ""
        if _TAG.fullmatch(tag):
            self.parts.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        if self._inside == "style":  # where entities are not decoded
            self.parts.append(data.replace("<", r"\3c "))
        elif self._inside != "script":
            self.parts.append(escape(data, quote=False))


def inert_page(page: str) -> str:
    rewriter = _Rewriter()
    rewriter.feed(page)
    rewriter.close()
    return "".join(rewriter.parts)


def inert_table(table: str) -> str:
    """A spreadsheet reads a cell as text, and not as a formula, after an apostrophe."""
    return _FORMULA.sub(r"\1'", table)
