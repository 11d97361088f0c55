"""The web server: the page's files, its calls, and downloads."""

import asyncio
import io
import json
import secrets
import socket
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from cpdsl.errors import CpdslError, Diagnostic, diagnostics_of, mistake
from cpdsl.store.writing import REPORT
from cpdsl.workbench import calls
from cpdsl.workbench.bench import Workbench
from cpdsl.workbench.guard import Guard
from cpdsl.workbench.views.state import diagnostic_json

HOST = "127.0.0.1"
PAGE = Path(__file__).with_name("page")
# Stated here, since Windows takes them from a registry that often calls JavaScript plain text.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STALE = """<p style="padding:12px;background:#fff8e8"><b>This fit is older than the model's %s.</b></p>"""


class Server:
    """Listens from the moment it is made, and answers once it runs."""

    def __init__(self, bench: Workbench, port: int = 0) -> None:
        self.bench, self.token = bench, secrets.token_urlsafe(24)
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError:
            message = f"Port {port} cannot be used: another program has it, or the system keeps it."
            raise mistake("bad-arguments", message, "Leave out --port, or give another.") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._socket.getsockname()[1]
        self.requests = 0
        self._files = {f.relative_to(PAGE).as_posix(): f for f in PAGE.rglob("*") if f.suffix in _TYPES}
        inner = [
            Route("/call/{name}", self._call, methods=["POST"]),
            Route("/download/{format}", self._download),
            Route("/report/{of}", self._report),
            Route("/{name:path}", self._file),
        ]
        app = Starlette(routes=[Route("/", self._index), Mount(f"/{self.token}", routes=inner)])
        self._guard = Guard(app, self.port, self.token)
        settings = uvicorn.Config(
            self._guard,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = uvicorn.Server(settings)
        self._thread = threading.Thread(target=self._serve, daemon=True)

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}/?token={self.token}"

    @property
    def address_for_once(self) -> str:
        return f"http://{HOST}:{self.port}/?ticket={self._guard.ticket}"

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> list[Path]:
        """Gives the copies that were made of unsaved text."""
        self.bench.quit()
        self._uvicorn.should_exit = True
        try:
            return self.bench.session.close() if self.bench.session else []
        finally:
            self._thread.join()

    def _serve(self) -> None:
        """The usual loop on Windows stops listening if a browser drops a connection as it is accepted."""
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._uvicorn.serve([self._socket]))

    def _index(self, request: Request) -> Response:
        return HTMLResponse((PAGE / "index.html").read_text(encoding="utf-8").replace("TOKEN", self.token))

    def _file(self, request: Request) -> Response:
        if (file := self._files.get(request.path_params["name"])) is None:
            return _absent()
        return Response(file.read_bytes(), media_type=_TYPES[file.suffix])

    async def _call(self, request: Request) -> Response:
        self.requests += 1
        body = await request.body()
        return await run_in_threadpool(
            _answer, lambda: calls.answer(self.bench, request.path_params["name"], body)
        )

    def _report(self, request: Request) -> Response:
        session = self.bench.session
        predicted = session and session.outcomes.get("predict")
        folders = {"fit": session and session.result_folder, "prediction": predicted and predicted.folder}
        if not (folder := folders.get(request.path_params["of"])) or not (folder / REPORT).is_file():
            return _absent()
        page = (folder / REPORT).read_bytes()
        if session and (stale := session.staleness):
            page = page.replace(b"<body>", f"<body>{_STALE % stale}".encode(), 1)
        return HTMLResponse(page, headers={"Content-Security-Policy": _REPORT_POLICY})

    def _download(self, request: Request) -> Response:
        """Only what was exported in this sitting; a folder of figures comes as a zip."""
        session, format = self.bench.session, request.path_params["format"]
        outcome = session and session.outcomes.get(f"export {format}")
        if not outcome or not all(file.is_file() for file in outcome.value):
            return _absent()
        if len(outcome.value) == 1:
            return FileResponse(outcome.value[0], filename=outcome.value[0].name)
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for file in outcome.value:
                archive.write(file, file.name)
        disposition = {"Content-Disposition": f'attachment; filename="figures-{format}.zip"'}
        return Response(packed.getvalue(), headers=disposition, media_type="application/zip")


def _absent() -> Response:
    return PlainTextResponse("There is no such file.", 404)


def _answer(work: Callable[[], Any]) -> Response:
    mistakes: tuple[Diagnostic, ...]
    try:
        return Response(json.dumps(work(), allow_nan=False), media_type="application/json")
    except KeyboardInterrupt:
        status, mistakes = 400, (Diagnostic("closed", "The model was closed."),)
    except Exception as error:
        status, mistakes = 400 if isinstance(error, CpdslError) else 500, diagnostics_of(error)
    content = json.dumps({"mistakes": list(map(diagnostic_json, mistakes))})
    return Response(content, status, media_type="application/json")
