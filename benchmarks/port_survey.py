"""Time the port survey (`port_survey.cpd`): a scan of ranks, and then the fit with split-half validation.

    python benchmarks/port_survey.py FOLDER

FOLDER holds the study's files, laid out as in docs/tutorial-fluorescence.md. Each time is that
of a whole command, from starting Python to the last file written. As for a user, the cache is on
and begins empty: the scan reads the workbooks, and the fit finds them there.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import ENVIRONMENT


def timed(folder: Path, *arguments: str) -> tuple[float, str]:
    command = [sys.executable, "-c", "import sys, cpdsl.cli; sys.exit(cpdsl.cli.main())", *arguments]
    began = time.perf_counter()
    environment = ENVIRONMENT | {"PYTHONUTF8": "1", "CPDSL_CACHE": str(folder / "cache")}
    text = subprocess.check_output(command, cwd=folder, encoding="utf-8", env=environment)
    return time.perf_counter() - began, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    study = parser.parse_args().folder
    model = Path(__file__).with_suffix(".cpd").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in (file for file in study.rglob("*") if file.is_file()):
            (copy := folder / file.relative_to(study)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        (folder / "survey.cpd").write_text(model, encoding="utf-8")
        (folder / "halves.cpd").write_text(f"{model}split_half(sample)\n", encoding="utf-8")
        scan, table = timed(folder, "scan", "survey.cpd", "--rank", "3:8", "--out", "scanned")
        halves, _ = timed(folder, "fit", "halves.cpd", "--out", "validated")
        summary = json.loads((folder / "validated" / "summary.json").read_bytes())["analyses"]["split_half"]
    print(table)
    for each in summary["comparisons"]:
        print(f"{each['halves']}: lowest congruence {each['lowest']:.3f}")
    print(f"\nOn {os.cpu_count()} cores:")
    for label, seconds in (
        ("cpdsl scan --rank 3:8", scan),
        ("cpdsl fit with split_half", halves),
        ("together", scan + halves),
    ):
        print(f"  {label:<28}{seconds:6.1f} s")


if __name__ == "__main__":
    main()
