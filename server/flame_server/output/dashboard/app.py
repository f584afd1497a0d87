"""The dashboard's few addresses. Each only reads, and none takes a path from the browser."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from markupsafe import Markup
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from flame_common.errors import FlameError
from flame_server.output.access import HEADERS, turn_away
from flame_server.output.charts import training
from flame_server.output.dashboard.prometheus import exposition
from flame_server.output.dashboard.ranking import best_runs, differing_settings, final_scores
from flame_server.output.dashboard.runs import Runs
from flame_server.output.dashboard.view import RunView
from flame_server.output.pages import render
from flame_server.output.report import report_of
from flame_server.storage.record import RunRecord

# The dashboard often shares the coordinator's machine, so drawing gets a tenth of a core at most.
_REST_PER_DRAWING = 9
Page = Callable[[Request, list[RunRecord]], Response]


class _Curves:
    """The charts are drawn once for all viewers, and only when a run has moved on."""

    def __init__(self) -> None:
        self.version, self.html = "", Markup()
        self._subject: object = None
        self._rest_until = 0.0

    def update(self, records: list[RunRecord]) -> None:
        subject = [(run.name, bool(run.metrics)) for run in records]
        version = str(hash((*subject, *(run.version for run in records))))
        if version == self.version or (
            subject == self._subject and time.monotonic() < self._rest_until
        ):
            return
        started = time.thread_time()
        charts = [*training.convergence(records), *training.pace(records)]
        self.html = Markup(render("dashboard_curves.html", charts=charts))
        self.version, self._subject = version, subject
        self._rest_until = time.monotonic() + _REST_PER_DRAWING * (time.thread_time() - started)


def _chosen(request: Request, records: list[RunRecord]) -> RunRecord | None:
    return next((run for run in records if run.name == request.query_params.get("run")), None)


def build_app(runs: Runs, token: str | None) -> Starlette:
    @lru_cache(maxsize=4)
    def curves_of(names: tuple[str, ...]) -> _Curves:
        """Viewers of an older run see other runs overlaid than the rest do."""
        return _Curves()

    def parts(request: Request, records: list[RunRecord]) -> dict[str, Any]:
        views, wanted = [RunView(run) for run in records], request.query_params.get("run")
        curves = curves_of(tuple(run.name for run in records))
        curves.update(records)
        live = render(
            "dashboard_live.html",
            view=next((view for view in views if not wanted or view.run.name == wanted), None),
            wanted=wanted,
            views=views,
            scores={run.name: final_scores(run) for run in records},
            best=best_runs(records),
            settings=differing_settings(records),
            older=runs.older,
            problems=runs.problems,
        )
        is_new = request.query_params.get("drawn") != curves.version
        return {
            "live": Markup(live),
            "curves": curves.html if is_new else None,
            "drawn": curves.version,
        }

    def report(request: Request, records: list[RunRecord]) -> Response:
        run = _chosen(request, records)
        if not run or not run.metrics:
            return PlainTextResponse("No finished run has that name.", 404)
        try:
            return HTMLResponse(report_of(run))
        except FlameError as error:
            return PlainTextResponse(str(error), 404)

    def route(path: str, page: Page) -> Route:
        def respond(request: Request) -> Response:
            if not (response := turn_away(request, token)):
                with runs.reading(request.query_params.get("run")) as records:
                    response = page(request, records)
            response.headers.update(HEADERS)
            return response

        return Route(path, respond, methods=["GET"])

    pages: dict[str, Page] = {
        "/": lambda *asked: HTMLResponse(render("dashboard.html", **parts(*asked))),
        "/live": lambda *asked: JSONResponse(parts(*asked)),
        "/report": report,
        "/dashboard.js": lambda *_: Response(render("dashboard.js"), media_type="text/javascript"),
        "/metrics": lambda _, records: Response(
            exposition([RunView(run) for run in records]), media_type=CONTENT_TYPE_PLAIN_0_0_4
        ),
    }
    return Starlette(routes=[route(path, page) for path, page in pages.items()])
