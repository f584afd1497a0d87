"""The calculator's addresses. A patient comes only in a request's body, and is never logged."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.system.terminal import log
from flame_server.output.access import HEADERS, turn_away
from flame_server.output.calculator.form import form_of
from flame_server.output.calculator.predicting import Predictor
from flame_server.output.calculator.records import MOST_BYTES, Records, TooLargeError
from flame_server.output.calculator.result import REASONS, result_of
from flame_server.output.pages import render

Handler = Callable[[Request], Awaitable[Response]]


async def _records(request: Request) -> Records:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise TooLargeError(f"The request is over {MOST_BYTES >> 20} MB. Send it in parts.")
    return Records.parse(bytes(body))


def _reasons(request: Request) -> int:
    text = request.query_params.get("reasons", "0")
    if not (text.isdecimal() and len(text) <= 3):
        raise FlameError("`reasons` must be a whole number below 1,000, as in /predict?reasons=3.")
    return int(text)


async def _or_error(handler: Handler, request: Request) -> Response:
    try:
        return await handler(request)
    except FlameError as error:
        text, status = str(error), 413 if isinstance(error, TooLargeError) else 400
    except ClientDisconnect:
        text, status = "The request was cut short.", 400
    except Exception as error:  # its message or traceback could quote a patient
        text, status = f"The calculator failed on a request, with {type(error).__name__}.", 500
        log.warning("%s", text)
    return JSONResponse({"error": text[:1].upper() + text[1:]}, status)


def build_app(model: Model, token: str | None) -> Starlette:
    predictor = Predictor(model)
    html = render("calculator.html", manifest=model.manifest, **form_of(model))

    async def page(_: Request) -> Response:
        return HTMLResponse(html)

    async def script(_: Request) -> Response:
        return Response(render("calculator.js"), media_type="text/javascript")

    async def predict(request: Request) -> Response:
        force = request.query_params.get("force") == "true"
        answer = await predictor.answer(await _records(request), _reasons(request), force=force)
        return JSONResponse(answer.as_in_file())

    async def result(request: Request) -> Response:
        answer = await predictor.answer(await _records(request), REASONS)
        if len(answer.rows) != 1:
            raise FlameError("The form is for one patient. Send several to /predict.")
        return HTMLResponse(render("calculator_result.html", **result_of(model, answer)))

    def route(method: str, path: str, handler: Handler) -> Route:
        async def respond(request: Request) -> Response:
            response = turn_away(request, token, "calculator") or await _or_error(handler, request)
            response.headers.update(HEADERS)
            return response

        return Route(path, respond, methods=[method])

    return Starlette(
        routes=[
            route("GET", "/", page),
            route("GET", "/calculator.js", script),
            route("POST", "/predict", predict),
            route("POST", "/result", result),
        ]
    )
