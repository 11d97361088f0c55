"""Which reader takes which table."""

from dataclasses import replace

from cpdsl.data.readers.block import Block
from cpdsl.data.readers.cells import read_sheets
from cpdsl.data.readers.context import Request
from cpdsl.data.readers.matrix import read_matrix
from cpdsl.data.readers.sources import Source


def read_tables(source: Source, order: int | None, request: Request) -> list[Block]:
    sheets = read_sheets(source, request)
    return [replace(read_matrix(s), label=s.label if len(sheets) > 1 else "") for s in sheets]
