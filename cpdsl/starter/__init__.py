"""A first model: written for the user's data, or copied from the examples."""

from cpdsl.starter.drafting import from_data
from cpdsl.starter.editor import editor_schema
from cpdsl.starter.templates import from_template, templates

__all__ = ["editor_schema", "from_data", "from_template", "templates"]
