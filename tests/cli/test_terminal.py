import io
import os
import sys
import threading
from pathlib import Path

import pytest

from cpdsl.cli import progress
from cpdsl.cli.progress import Activity, Meter
from cpdsl.runtime import Progress

ESCAPES = "\x1b[2J\x9b1m\x07"


def test_escape_codes_in_labels_and_in_the_model_stay_text(model, run):
    Path("t.csv").write_text(f"name,a,b,c\ns{ESCAPES},1,2,4\nt,2,4,9\nu,3,1,1\n", encoding="utf-8")
    model.write_text('tensor X(sample, v) = load("t.csv")\nX ~ cp(A, B, rank=1)\n')
    outputs = [run(command, model) for command in ("check", "explain", "fit")]
    assert r"s\x1b[2J" in outputs[0].out
    model.write_text(model.read_text() + f'A["x{ESCAPES}", :] = 0\n', encoding="utf-8")
    outputs += [
        run("check", model),
        run("check", model, "--json"),
        run("fit", f"{ESCAPES}.cpd"),
        run(ESCAPES),
    ]
    assert "[2J" in outputs[3].err and r"\x1b[2J" in outputs[5].err
    assert not any(code in done.out + done.err for done in outputs for code in "\x1b\x9b\x07")


@pytest.mark.parametrize("code_page", ["cp1252", "cp437"])
def test_output_survives_a_windows_code_page(model, python, code_page):
    model.write_text(model.read_text().replace("A", "λ"), encoding="utf-8")
    shown = python("-m", "cpdsl", "explain", model, PYTHONIOENCODING=code_page)
    assert shown.returncode == 0 and rb"\u03bb[i, r]" in shown.stdout


def test_a_redirected_model_is_utf8_whatever_the_code_page(model, python):
    model.write_text(model.read_text() + "# λ in µm\n", encoding="utf-8")
    assert "# λ in µm" in python("-m", "cpdsl", "fmt", model, PYTHONIOENCODING="cp1252").stdout.decode()


def test_a_closed_pipe_costs_neither_the_result_nor_the_status(model, python):
    reader, writer = os.pipe()
    os.close(reader)
    done = python("-m", "cpdsl", "fit", model, "--quiet", stdout=writer)
    helped = python("-m", "cpdsl", "--help", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr, helped.returncode, helped.stderr) == (0, b"", 0, b"")
    assert Path("m.result/summary.json").exists()


def test_progress_says_what_goes_on_and_for_how_long():
    activity = Activity(0)
    activity.note(Progress("running 10 starts", objective=5.0), 10)
    activity.note(Progress("running 10 starts", objective=4.0), 20)
    assert activity.line(25) == "[25 s] running 10 starts for 15 s, loss 4"
    activity.note(Progress("fitting the intervals", 0.4), 280)
    assert activity.line(300) == "[5 min] fitting the intervals for 20 s, 40% of this step done"


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.written.set()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_one_line_on_a_terminal_and_plain_lines_in_a_log(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    with Meter():
        pass
    assert screen.getvalue() == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    meter = Meter()
    meter(Progress("compressing"))
    with meter:
        assert screen.written.wait(60)
    shown = screen.getvalue()
    assert "compressing" in shown and ("\r" in shown, "\n" in shown) == (is_terminal, not is_terminal)
