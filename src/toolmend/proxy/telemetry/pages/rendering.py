"""Fills the templates. Whatever they are given stays text."""

from functools import cache
from typing import TYPE_CHECKING

from toolmend.printable import printable
from toolmend.proxy.telemetry.pages import vocabulary
from toolmend.proxy.telemetry.pages.timeline import ACTIVITIES

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode()


@cache
def _environment() -> "Environment":
    # Most proxies never show a page, and Jinja costs memory and time to start.
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup

    def finalize(value: object) -> str:
        """Markup is what a macro has made of values that have been through here."""
        return value if isinstance(value, Markup) else printable(value, keep="\t")

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=finalize,
        auto_reload=False,
    )
    environment.globals.update(apis=vocabulary.API_TITLES, activities=ACTIVITIES)
    environment.filters.update(
        duration=vocabulary.duration, sentence=vocabulary.sentence, counted=vocabulary.counted
    )
    return environment
