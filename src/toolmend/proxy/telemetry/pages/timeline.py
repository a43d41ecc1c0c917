"""Where a turn's time went."""

from enum import StrEnum

from msgspec import Struct

from toolmend.turn import record
from toolmend.turn.record import Entry


class Activity(StrEnum):
    CALIBRATING = "calibrating"
    LOADING = "loading"
    WAITING = "waiting"
    WRITING = "writing"
    PROXY = "proxy"


ACTIVITIES: dict[str, str] = {
    Activity.CALIBRATING: "calibrating",
    Activity.LOADING: "waiting for the model to load",
    Activity.WAITING: "waiting for the reply's first byte",
    Activity.WRITING: "receiving the reply",
    Activity.PROXY: "in the proxy, or sending to the client",
}
_BEGUN_BY: dict[type[Entry], Activity] = {
    record.Sent: Activity.WAITING,
    record.Began: Activity.WRITING,
    record.Waiting: Activity.LOADING,
    **dict.fromkeys((record.Taken, record.Erred, record.Dropped, record.Chosen), Activity.PROXY),
}


class Stretch(Struct):
    activity: Activity
    seconds: float


def timeline(entries: list[tuple[float, Entry]], seconds: float) -> list[Stretch]:
    """In order, and `seconds` in all. The last is what an open turn is doing now."""
    stretches = [Stretch(Activity.PROXY, 0)]

    def spend(activity: Activity, time: float) -> None:
        if stretches[-1].activity is not activity:
            stretches.append(Stretch(activity, 0))
        stretches[-1].seconds += time

    activity, since, is_chosen = Activity.PROXY, 0.0, False
    for at, entry in entries:
        if isinstance(entry, record.Probed):  # it is recorded once it is over
            probing = min(entry.seconds, at - since)
            spend(activity, at - since - probing)
            spend(Activity.CALIBRATING, probing)
        else:
            spend(activity, at - since)
        activity, since = _BEGUN_BY.get(type(entry), activity), at
        is_chosen |= isinstance(entry, record.Chosen | record.Ended)
    # Before an attempt, or after an error, only a probe takes long enough to be seen under way.
    is_judging = bool(entries) and isinstance(entries[-1][1], record.Taken)
    if activity is Activity.PROXY and not (is_chosen or is_judging):
        activity = Activity.CALIBRATING
    spend(activity, seconds - since)
    return stretches
