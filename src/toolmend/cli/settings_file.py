"""The settings file, which holds options of `run` and `proxy` under their own names."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from toolmend.cli.errors import BadUsage
from toolmend.printable import printable

Options = Mapping[str, click.Option]  # by each name that they go by, without its dashes
_KEY_OF_LINE = re.compile(r"\s*([\w-]+)\s*[=:]")
# Web pages and word processors put these in the place of a space or a quote.
_PASTED = re.compile("[\u00a0\u200b\u2018\u2019\u201c\u201d]")


def settings_path() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME", "")
    # The XDG specification says to ignore a relative path.
    folder = home if os.path.isabs(home) else os.path.expanduser("~/.config")
    return Path(folder, "toolmend", "config.toml")


def read_settings_file(
    path: Path, command: str, commands: Mapping[str, click.Command]
) -> dict[str, Any]:
    """The command's values, as if they were typed, by the names of its parameters.

    A key at the top is for each command that has it, and a table is for the command of its name.
    The whole file is checked. No message repeats an unknown key's value, which may be a secret.
    """
    options = {name: _options_of(each) for name, each in commands.items()}
    any_option = {key: option for known in options.values() for key, option in known.items()}
    shared = _parse(path)
    tables = {name: shared.pop(name) for name in commands if isinstance(shared.get(name), dict)}
    values = _typed_values(path, shared, any_option, "")
    for name, table in tables.items():
        own = _typed_values(path, table, options[name], f"{name}.")
        if name == command:
            values |= own
    names = {option.name for option in options[command].values()}
    return {name: value for name, value in values.items() if name in names}


def _options_of(command: click.Command) -> Options:
    options = (param for param in command.params if isinstance(param, click.Option))
    return {flag.removeprefix("--"): option for option in options for flag in option.opts}


def _parse(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise _mistake(path, f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise _mistake(path, "is not UTF-8; save it in that encoding") from error
    except RecursionError as error:
        raise _mistake(path, "is nested too deeply") from error
    except ValueError as error:
        raise _mistake(path, _why_unreadable(text, error)) from error


def _why_unreadable(text: str, error: ValueError) -> str:
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    advice = 'write each setting once, as name = "text", name = 2 or name = true'
    if pasted := _PASTED.search(line):
        advice = f"type the line again, since it has a {unicodedata.name(pasted[0]).lower()}"
    key = _KEY_OF_LINE.match(line)
    return f"{key[1]}: {error}; {advice}" if key else f"{error}; {advice}"


def _typed_values(
    path: Path, table: dict[str, Any], options: Options, prefix: str
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        option = options.get(key.replace("_", "-"))
        if option is None:
            raise _mistake(path, f"{prefix}{key}: {_why_unknown(key, value, options)}")
        assert option.name is not None
        if option.name in values:
            raise _mistake(path, f"{prefix}{key}: it is set twice, under two names; remove one")
        try:
            values[option.name] = _as_typed(value, option, path.parent)
        except (ValueError, click.BadParameter) as error:
            raise _mistake(path, f"{prefix}{key}: {error}") from error
    return values


def _why_unknown(key: str, value: object, options: Options) -> str:
    if isinstance(value, dict):
        return "there is no such table; put its keys at the top, or under [run] or [proxy]"
    spelt = key.lower().replace("_", "-").removeprefix("toolmend-").lstrip("-")
    close = get_close_matches(spelt, options, 1)
    advice = f"did you mean {close[0]}?" if close else "--help lists them"
    return f"there is no such option; {advice}"


def _as_typed(value: object, option: click.Option, folder: Path) -> object:
    """Raises ValueError or BadParameter."""
    if option.metavar == "KINDS" and isinstance(value, list):
        value = ",".join(map(str, value))
    if option.is_flag:
        if not isinstance(value, bool):
            raise ValueError("write true or false, without quotes")
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("write one value: a number, or text in quotes")
    text = str(value)
    if not (text.strip() and text.isprintable()):
        raise ValueError("the value is empty or has a control character; correct or remove it")
    if option.metavar in ("DIR", "FILE"):
        text = str(folder / os.path.expanduser(text))  # the same place, wherever the command runs
    option.type.convert(text, option, None)
    return [text] if option.multiple else text


def _mistake(path: Path, text: str) -> BadUsage:
    return BadUsage(printable(f"{path}: {text}"))
