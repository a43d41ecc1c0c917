"""The models that a server lists."""

from toolmend.servers.questions import Question, get
from toolmend.wire.jsonio import Object, as_object

MODELS = get("/v1/models")
_LARGEST_CONTEXT = 1 << 31


def model_names() -> Question[list[str]]:
    """In the server's order. Empty if it lists none, or has no such page."""
    return list(entries_in((yield MODELS)))


def entries_in(page: object) -> dict[str, Object]:
    """Without the names that no log, variable or header could carry."""
    return {name: entry for name, entry in all_entries_in(page).items() if name.isprintable()}


def all_entries_in(page: object) -> dict[str, Object]:
    """A list of models in OpenAI's form, in Ollama's or bare, by name."""
    if isinstance(page, dict):
        page = page.get("data") or page.get("models")
    entries: dict[str, Object] = {}
    for entry in page if isinstance(page, list) else ():
        name = entry.get("id") or entry.get("name") if isinstance(entry, dict) else entry
        if isinstance(name, str) and name:
            entries.setdefault(name, as_object(entry))
    return entries


def find_entry(entries: dict[str, Object], model: str) -> Object | None:
    """Ollama lists a model with its tag, and takes the name in any case."""
    if model in entries:
        return entries[model]
    spellings = (model.lower(), f"{model.lower()}:latest")
    return next((entry for name, entry in entries.items() if name.lower() in spellings), None)


def size_at(page: object, *keys: str) -> int | None:
    """The number of tokens under these nested keys, if it is a believable one."""
    for key in keys:
        page = as_object(page).get(key)
    return page if type(page) is int and 0 < page < _LARGEST_CONTEXT else None


def meant_by(name: str, listed: list[str]) -> list[str]:
    """The models that a name may stand for, if the server lacks it: those that add a tag or a
    suffix to it, or else the only one. The list is empty for a name that is on it.
    """
    if name in listed:
        return []
    wanted = name.lower().removesuffix(":latest")
    same = [other for other in listed if other.lower().removesuffix(":latest") == wanted]
    starts = tuple(wanted + separator for separator in ":-_@.")
    # The part before a slash is a publisher or a folder.
    longer = [
        other
        for other in listed
        if wanted
        and any(
            each == wanted or (each.startswith(starts) and not _is_version(each, wanted))
            for each in (other.lower(), other.lower().rpartition("/")[2])
        )
    ]
    return same or longer or (listed if len(listed) == 1 else [])


def _is_version(other: str, name: str) -> bool:
    """`llama3.1` is another model than `llama3`, where `llama3.gguf` is its file."""
    return other[len(name) : len(name) + 1] == "." and other[len(name) + 1 :][:1].isdigit()
