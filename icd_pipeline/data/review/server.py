"""The page and its requests, for this machine's user alone."""

import hmac
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import waitress
from flask import Blueprint, Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from pydantic import TypeAdapter, ValidationError
from waitress import wasyncore
from werkzeug.exceptions import HTTPException

from icd_pipeline.data.report import assets
from icd_pipeline.data.review.index import Query
from icd_pipeline.data.review.journal import Decision
from icd_pipeline.data.review.sitting import PAGE, Sitting
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.system.storage import is_storage_fault, redact

LOOPBACK = "127.0.0.1"
LARGEST_REQUEST = 8 << 20
SCRIPTS = (*assets.SHARED_SCRIPTS, "review/client.js", "review/editor.js", "review/review.js")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # the address holds the token
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def serving(sitting: Sitting, port: int) -> Iterator[str]:
    """Serve the page for as long as the context lasts. Yields its secret address."""
    # The token is in the path. A cookie would go to every port of this machine, other users' too.
    token = secrets.token_urlsafe(24)
    app = Flask(__name__, static_folder=None)
    app.register_blueprint(_routes(sitting), url_prefix=f"/{token}")
    _guard(app, token)
    sockets: dict[int, Any] = {}
    try:
        server = waitress.create_server(
            app, sockets, host=LOOPBACK, port=port, threads=8, max_request_body_size=LARGEST_REQUEST
        )
    except OSError as error:
        wasyncore.close_all(sockets)
        raise IcdError(f"cannot use port {port}: {error.strerror}; give another --port") from None
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{server.effective_port}/{token}/"
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
        thread.join()


def _guard(app: Flask, token: str) -> None:
    @app.before_request
    def refuse_strangers() -> None:
        # Another site can point its own name at this machine. A tunnel may change the port.
        host = request.headers.get("Host", "")
        known_host = host.partition(":")[0] in (LOOPBACK, "localhost")
        own_page = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        given = request.path.removeprefix("/").partition("/")[0]
        if not (known_host and own_page and hmac.compare_digest(given.encode(), token.encode())):
            abort(
                Response("Open the address that `icd review` printed.", 403, mimetype="text/plain")
            )

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _routes(sitting: Sitting) -> Blueprint:
    routes = Blueprint("review", __name__)

    @routes.get("/")
    def page() -> str:
        template = assets.read_assets("review/review.html.j2")
        return assets.template_environment().from_string(template).render(data=sitting.page_data())

    @routes.get("/review.css")
    def style() -> Response:
        text = assets.read_assets(assets.SHARED_STYLE, "review/review.css")
        return Response(text, mimetype="text/css")

    @routes.get("/review.js")
    def script() -> Response:
        return Response(assets.read_assets(*SCRIPTS), mimetype="text/javascript")

    @routes.get("/konva.js")
    def box_editor() -> Response:
        return Response(assets.read_assets("review/konva.min.js"), mimetype="text/javascript")

    @routes.get("/images/<key>")
    def image(key: str) -> Response:
        [row] = sitting.samples.rows([key])
        jpeg = sitting.samples.jpeg(row, small="small" in request.args)
        caching = {"Cache-Control": "private, max-age=3600"}
        return Response(jpeg, mimetype="image/jpeg", headers=caching)

    @routes.get("/state")
    def state() -> ResponseReturnValue:
        return sitting.state()

    @routes.get("/places")
    def places() -> ResponseReturnValue:
        return {
            "host": sitting.index.commonest("host"),
            "folder": sitting.index.commonest("folder"),
        }

    @routes.post("/selections")
    def select() -> ResponseReturnValue:
        return sitting.select(Query.model_validate(request.json))

    @routes.get("/selections/<int:number>/<int:page>")
    def selected(number: int, page: int) -> ResponseReturnValue:
        return sitting.selected(number, page * PAGE)

    @routes.post("/decisions")
    def decide() -> ResponseReturnValue:
        return sitting.decide(TypeAdapter(list[Decision]).validate_python(request.json))

    @routes.post("/<any(undo, redo):step>")
    def retrace(step: Literal["undo", "redo"]) -> ResponseReturnValue:
        return sitting.retrace(step)

    @routes.post("/finish")
    def finish() -> Response:
        response = Response(status=204)
        response.call_on_close(sitting.finished.set)
        return response

    @routes.errorhandler(Exception)
    def explain(error: Exception) -> ResponseReturnValue:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code or 400
        if isinstance(error, KeyError):
            return {"error": f"there is no {error}"}, 404
        if isinstance(error, ValidationError):
            return {"error": error.errors()[0]["msg"]}, 400
        if isinstance(error, IcdError | BadSample) or is_storage_fault(error):
            return {"error": redact(str(error))}, 422
        raise error

    return routes
