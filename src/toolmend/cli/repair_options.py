"""The repair options that `proxy` and `replay` share, and the value types that they need."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from toolmend.repair.options import DEEPEST_LIMIT, KINDS, Options

F = TypeVar("F", bound=Callable[..., Any])
_DEFAULTS = Options()
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def option(name: str, *more: str, envvar: str | None = None, **settings: Any) -> Callable[[F], F]:
    """An option that is also the environment variable `TOOLMEND_<OPTION>`."""
    envvar = envvar or "TOOLMEND_" + name.removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", not settings.get("is_flag"))
    return click.option(name, *more, envvar=envvar, show_envvar=True, **settings)


def parse_size(text: str, least: int = 1) -> int:
    size = re.fullmatch(r"\s*(\d{1,15})\s*(?:([kmg])i?)?b?\s*", text.lower())
    if size is None or int(size[1]) < least:
        raise ValueError(f"{text!r} is not a size such as 500000, 512KiB or 16MiB")
    return int(size[1]) * _UNITS[size[2] or ""]


def size_option(name: str, default: int, text: str, least: int = 1) -> Callable[[F], F]:
    def size(typed: str) -> int:
        return parse_size(typed, least)

    return option(name, type=size, metavar="SIZE", default=f"{default >> 20}MiB", help=text)


def _parse_kinds(text: str) -> frozenset[str]:
    kinds = frozenset(text.lower().replace(",", " ").split())
    if not kinds:
        raise ValueError(f"name at least one of {', '.join(KINDS)}")
    return Options(repair=kinds).repair


def repair_options(command: F) -> F:
    """Adds options that are named as the fields of `Options`."""
    for add in reversed(
        (
            option("--keep-lead", is_flag=True, help="Keep a one-line lead in whole replies."),
            option(
                "--repair-undeclared",
                is_flag=True,
                help="Also repair wrapped calls to tools that the request does not declare.",
            ),
            option(
                "--repair-anywhere",
                is_flag=True,
                help="Also repair calls that prose follows, and so unquoted examples too.",
            ),
            option(
                "--fix-arguments",
                is_flag=True,
                help="Hold structured calls until complete, and fix their JSON and value types.",
            ),
            option(
                "--repair",
                type=_parse_kinds,
                metavar="KINDS",
                default=",".join(KINDS),
                help="The kinds of repair to make.",
            ),
            size_option(
                "--max-held",
                _DEFAULTS.max_held,
                "Held text, one event or one whole reply past this passes unrepaired.",
            ),
            option(
                "--max-depth",
                type=click.IntRange(1, DEEPEST_LIMIT),
                metavar="N",
                default=_DEFAULTS.max_depth,
                help="Arguments nested deeper than this pass unrepaired.",
            ),
        )
    ):
        command = add(command)
    return command


def take_options(values: dict[str, Any]) -> Options:
    """Remove the repair options from a command's values."""
    return Options(**{name: values.pop(name) for name in Options.__dataclass_fields__})
