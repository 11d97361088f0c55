"""The report: one page that needs no network."""

from cpdsl.result import Result


def render(result: Result) -> str:
    return f"<!doctype html><meta charset=utf-8><title>cpdsl report</title>{result._repr_html_()}"
