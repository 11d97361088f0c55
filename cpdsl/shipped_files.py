"""Where the grammar and the example models are found."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """A wheel holds `grammar/` and `models/` inside the package; a checkout holds them beside it."""
    package = Path(__file__).parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder
