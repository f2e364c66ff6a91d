"""The pages in `templates/`. Every value is escaped, unless it is `Markup`, as a plot is."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rankloom.pages import plots

_TEMPLATES = Environment(
    loader=PackageLoader("rankloom.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values, plots=plots) + "\n"
