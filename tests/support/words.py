"""A report as its reader sees it."""

import html
import re


def words_of(run):
    page = (run / "report.html").read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
