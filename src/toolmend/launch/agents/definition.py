"""What is known of an agent, and what its set-up has to work with."""

import json
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from toolmend.launch.errors import LaunchError

PROVIDER = "toolmend"  # the proxy's name in an agent's settings
# Holds the key for settings that can name a variable. Arguments never hold it: any user sees them.
KEY_VARIABLE = "TOOLMEND_AGENT_KEY"
LONGEST_REPLY = 32_000  # tokens; what Claude Code and opencode ask for when they are not told
_AFTER_THE_PROXY = 10  # seconds; so that the proxy gives up first, with an error that says why
_LONGEST_TIMER = 2**31 - 1  # milliseconds; JavaScript fires a longer one at once


@dataclass(frozen=True)
class ModelAccess:
    """What an agent has to be told."""

    url: str  # without /v1
    key: str
    model: str | None
    context: int | None  # tokens
    small_model: str | None = None
    timeout: float = 600  # seconds for which the server may be silent
    url_needing_no_key: str | None = None  # if `url` needs one

    @property
    def openai_url(self) -> str:
        return f"{self.url}/v1"

    @property
    def background_model(self) -> str | None:
        return self.small_model or self.model

    @property
    def reply_limit(self) -> int | None:
        """Some servers refuse a limit that does not fit in the context beside the prompt."""
        return self.context and max(1, min(LONGEST_REPLY, self.context // 4))

    @property
    def prompt_limit(self) -> int | None:
        return self.context and self.reply_limit and self.context - self.reply_limit

    @property
    def silence_ms(self) -> int:
        return min(round((self.timeout + _AFTER_THE_PROXY) * 1000), _LONGEST_TIMER)


@dataclass
class Launch:
    """A program about to start. An agent's set-up adds to its arguments and environment."""

    to: ModelAccess
    arguments: list[str]
    environment: dict[str, str]
    folder: Path  # only this user can read it, and it goes when the program ends

    def put_first(self, *arguments: str) -> None:
        """The user's own come later, and so win."""
        self.arguments[:0] = arguments

    def set(self, **variables: object) -> None:
        """Leaves out those that are None."""
        self.environment |= {name: str(v) for name, v in variables.items() if v is not None}

    def suggest(self, **variables: object) -> None:
        """Sets those that the user has not."""
        self.set(**{name: v for name, v in variables.items() if name not in self.environment})

    def write(self, name: str, text: str) -> str:
        """Gives the path of a new private file."""
        path = self.folder / name
        try:
            path.touch(0o600)
            path.write_text(text, "utf-8")
        except OSError as error:
            raise LaunchError(f"cannot write {path}: {error.strerror}; set TMPDIR") from error
        return str(path)


class RequestStyle(Enum):
    """Which of the checker's requests are shaped like a client's."""

    CLAUDE_CODE = auto()
    CODEX = auto()
    CHAT = auto()  # Chat Completions, with a system message and generated schemas
    WITHOUT_TOOLS = auto()  # Chat Completions; the client reads its commands from the text
    OPEN_WEBUI = auto()


@dataclass(frozen=True)
class Client:
    title: str
    _: KW_ONLY
    least_context: int  # tokens: its own instructions and tools, and room to work
    style: RequestStyle = RequestStyle.CHAT
    output_limit: int = 0  # tokens that it asks for when nobody has told it the context, if many


@dataclass(frozen=True, kw_only=True)
class Agent(Client):
    installer: str
    package: str
    set_up: Callable[[Launch], None]
    takes_small_model: bool = False
    client_name: str | None = None  # for `check`, where it is not the program's


def to_json(settings: object) -> str:
    """Without the members that are None: agents refuse a null, but have their own defaults."""
    return json.dumps(_without_none(settings))


def _without_none(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list) else value


def merged(lower: Any, higher: Any) -> Any:
    """Objects are merged at every depth. Of anything else, `higher` wins."""
    if not (isinstance(lower, dict) and isinstance(higher, dict)):
        return higher
    return lower | {key: merged(lower.get(key), value) for key, value in higher.items()}


def own_settings(text: str | bytes, source: str) -> dict[str, Any]:
    """The user's settings, for adding to. To leave them out could loosen a permission."""
    try:
        settings = json.loads(text)
    except (ValueError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise LaunchError(f"{source} is not a plain JSON object, so it cannot be added to")
    return settings


def own_settings_in(path: Path) -> dict[str, Any]:
    try:
        return own_settings(path.read_bytes(), str(path))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise LaunchError(f"cannot read {path}: {error.strerror}") from error
