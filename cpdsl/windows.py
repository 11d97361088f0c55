"""Where Windows treats files differently from other systems."""

import os
import re
import time
from pathlib import Path

IS_WINDOWS = os.name == "nt"
_LONGEST_PATH = 259  # letters, unless long paths are switched on
_LONGEST_FOLDER = 247
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6)  # seconds
_DEVICE = re.compile(r"(con|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?", re.IGNORECASE | re.DOTALL)


def is_device(name: str) -> bool:
    """Whatever its ending: what is written to nul.csv is thrown away."""
    return bool(_DEVICE.fullmatch(name))


def name_fault(path: Path) -> str | None:
    """On Windows, why nothing can be written here. It would hide what follows a colon in an empty file."""
    for name in path.parts[bool(path.anchor) :] if IS_WINDOWS else ():
        if found := re.search(r'[<>:"|?*]', name):
            return f"Windows allows no {found[0]} in the name of a file or folder, as in {name}."
        if is_device(name):
            return f"Windows keeps the name {name} for a device."
    return None


def reason(error: OSError) -> str:
    """Why the system refused a path. Windows says of one that is too long only that it is not there."""
    if IS_WINDOWS and isinstance(error, FileNotFoundError):
        most = _LONGEST_FOLDER if getattr(error, "winerror", None) == 206 else _LONGEST_PATH
        if any(len(os.path.abspath(name)) > most for name in (error.filename, error.filename2) if name):
            return "The path is too long for Windows, so keep the study in a folder with a shorter one"
    return error.strerror or str(error)


def move(source: Path, target: Path) -> None:
    """Windows moves nothing that is open, and virus scanners and OneDrive open each new file for a moment."""
    for pause in _PAUSES if IS_WINDOWS else ():
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(pause)
    os.replace(source, target)
