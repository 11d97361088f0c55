"""`cpdsl open` as a process, and whom its server answers."""

import configparser
import http.client
import json
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from cpdsl.cli import main
from cpdsl.workbench.shortcut import shortcut


def request(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        answer = connection.getresponse()
        return answer.status, answer.read(), answer.headers
    finally:
        connection.close()


def test_every_path_needs_the_token_and_the_servers_own_host_and_origin(serve, example):
    server = serve(model := example())
    port, token, text = server.port, server.token, model.read_text()
    edit = {"rank": 5}
    for wrong in ("", "x", token[:-1], f"{token}x", "%C3%A9"):
        assert request(port, f"/?token={wrong}")[0] == 403
        for path in ("main.js", "report/fit", "download/xlsx"):
            assert request(port, f"/{wrong}/{path}")[0] == 403
        assert request(port, f"/{wrong}/call/set_rank", edit)[0] == 403
    foreign = [{"Host": name} for name in ("other.example", f"other.example:{port}", "127.0.0.1")]
    foreign += [{"Origin": name} for name in ("http://other.example", "null", f"http://127.0.0.1:{port + 1}")]
    for headers in foreign:
        assert request(port, f"/?token={token}", **headers)[0] == 403
        assert request(port, f"/{token}/call/set_rank", edit, **headers)[0] == 403
    assert request(port, f"/{token}/../server.py")[0] == 404
    assert request(port, f"/{token}/call/set_rank", {"size": 5})[0] == 400
    assert request(port, f"/{token}/call/set_rank", edit | {"opened": 7})[0] == 400
    assert model.read_text() == text

    assert request(port, f"/?token={token}", Host=f"localhost:{port}")[0] == 200
    assert request(port, f"/{token}/call/set_rank", edit, Origin=f"http://127.0.0.1:{port}")[0] == 200
    assert model.read_text() == text.replace("rank=3", "rank=5")
    once = f"/?{urlsplit(server.address_for_once).query}"
    assert request(port, once)[2]["location"] == f"/?token={token}"
    assert request(port, once)[0] == 403


def test_the_command_listens_on_loopback_and_a_fit_does_not_outlive_it(example):
    model = example("plain.cpd")
    model.write_text(model.read_text() + "fit(starts=5000, compress=off, tolerance=1e-15)\n")
    command = [sys.executable, "-m", "cpdsl", "open", str(model.parent), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = urlsplit(process.stdout.readline().strip())
            started = psutil.Process(process.pid)  # on Windows it may be only a launcher
            (own,) = (each for each in (started, *started.children()) if each.net_connections())
            listening = [each.laddr for each in own.net_connections() if not each.raddr]
            assert listening == [("127.0.0.1", address.port)]
            calls, state = f"/{address.query.removeprefix('token=')}/call", {"count": 0}
            assert request(address.port, f"{calls}/fit", {"opened": 1})[0] == 200
            while not state.get("model", {}).get("task", {}).get("objective"):
                state = json.loads(request(address.port, f"{calls}/state", {"after": state["count"]})[1])
            (worker,) = own.children()
        finally:
            process.kill()
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert (model.with_suffix(".result") / "summary.json").is_file()


def test_a_missing_path_and_a_port_in_use_are_mistakes(serve, capsys):
    assert main(["open", "absent", "--no-browser"]) == 2
    assert main(["open", "--no-browser", "--port", str(serve().port)]) == 2
    said = capsys.readouterr().err
    assert "There is no" in said and "cannot be used" in said


def test_no_other_command_loads_the_workbench(example):
    code = "import sys, cpdsl.cli; cpdsl.cli.main(['check', sys.argv[1]]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, example()], text=True).split()
    assert "cpdsl.workspace" in loaded
    assert not {"cpdsl.workbench", "starlette", "uvicorn", "webbrowser"} & set(loaded)


def test_the_shortcut_keeps_awkward_paths_whole(tmp_path, monkeypatch):
    path = '/my data/it\'s 100% "$HOME"'
    assert shlex.split(shortcut("darwin", "/a b/python", tmp_path, path)[1].splitlines()[-1])[-1] == path
    assert '"C:\\100%% & more"' in shortcut("win32", "python.exe", tmp_path, "C:\\100% & more")[1]
    entry = configparser.ConfigParser(interpolation=None)
    entry.read_string(shortcut("linux", "/a b/python", tmp_path, path)[1])
    assert entry["Desktop Entry"]["Exec"].endswith(r'''"open" "/my data/it's 100%% \\"\\$HOME\\""''')

    monkeypatch.setattr("platformdirs.user_desktop_path", lambda: tmp_path)
    assert main(["open", "--shortcut"]) == main(["open", "--shortcut"]) == 0
    (made,) = tmp_path.iterdir()
    assert sys.executable in made.read_text(encoding="utf-8")
