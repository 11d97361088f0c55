"""What the name of a file, or of its folder, says about it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from cpdsl.data.readers.files import DataFile

# Each is matched against the words of a file's name, and the whole names of its folders.
BLANK_WORDS = r"\w?blanks?(eems?)?|blk|blnk|bem|mq|milliq?"
MAYBE_BLANK_WORDS = (
    *("nano(pure)?", "diw?", "upw", "(pure)?water", "h2o", "solvent", "buffer", "bl"),
    *("blan[ck]o?s?", "brancos?", "bianco", "blind", "leerwert"),
)
ABSORBANCE_WORDS = r"abs|absorbances?|cdom|uv(vis)?"
CURVE_WORDS = r"\w*corr(s|ect\w*)?"
EMISSION_CURVE_WORDS, EXCITATION_CURVE_WORDS = r"em\w*|m(corr\w*)?", r"ex\w*|x(c|corr\w*)?"
PROCESSED_WORDS = r"pem|processed|ife"

_EXPORT = re.compile(r"(?i)(?<![a-z\d])(contour|graph|waterfall|plot|[SR]\dc?)(?![a-z\d])")


def lesser_exports(files: Sequence[DataFile]) -> list[DataFile]:
    """Horiba's programs export one measurement as matrix and list, and as signal, reference and their ratio.

    The corrected ratio is the one to fit: of `tea (01)_Graph_S1` and `tea (01)_Graph_S1c_R1c`, the second.
    """

    def merit(file: DataFile) -> tuple[bool, int, int, bool]:
        words = [word.casefold() for word in _EXPORT.findall(file.label.rpartition(")")[2])]
        signals = [word for word in words if word[1].isdigit()]
        is_signal = not signals or signals[0][0] == "s"
        return is_signal, len(signals), len("".join(signals)), "contour" not in words

    exports = defaultdict(list)
    for file in files:
        if found := re.fullmatch(r"(.*\(\d+\))(.*)", file.label):
            exports[file.path.parent, found[1], *re.findall(r"[^\W_]+", _EXPORT.sub(" ", found[2]))].append(
                file
            )
    return [file for own in exports.values() for file in sorted(own, key=merit)[:-1]]


def is_named(file: DataFile, top: Path, spelling: str) -> bool:
    """A folder counts only by its whole name: mq11may is more likely a day's work than its blanks."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=[SBP]EM$)", " ", file.label)
    folders = (
        PurePosixPath(file.name).parts[-2:-1] if file.member else file.path.parent.relative_to(top).parts
    )
    return any(
        re.fullmatch(spelling, name.casefold())
        for name in (*folders, *re.findall(r"(?i)h2o|[^\W\d_]+", spaced))
    )
