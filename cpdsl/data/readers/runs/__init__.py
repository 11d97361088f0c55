"""Runs and spectra in the formats of vendors and standards."""

from cpdsl.data.readers.runs.agilent import read_agilent
from cpdsl.data.readers.runs.jcamp_dx import read_jcamp
from cpdsl.data.readers.runs.mzml import read_mzml, read_mzxml
from cpdsl.data.readers.runs.spc import read_spc

RUN_READERS = {
    **dict.fromkeys((".mzml", ".mzml.gz"), read_mzml),
    ".spc": read_spc,
    ".mzxml": read_mzxml,
    **dict.fromkeys((".jdx", ".dx", ".jcamp"), read_jcamp),
    **dict.fromkeys((".uv", ".ms", ".ch"), read_agilent),
}
