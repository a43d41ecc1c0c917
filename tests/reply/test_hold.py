from hypothesis import given, settings
from hypothesis import strategies as st

from toolmend.reply.hold import HoldBuffer, when_sent


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 2500), st.integers(0, 2500)), max_size=3))
def test_frames_and_marks_leave_as_they_came_however_many_wait(bursts):
    hold, gates = HoldBuffer(), [when_sent(list)[0] for _ in range(3)]

    def frame(number):
        return b"frame %d" % number, [(gates[number % 3], number, number + 1, ("at", number))]

    pushed = popped = 0
    for pushes, pops in [*bursts, (0, 7500)]:
        for pushed in range(pushed + 1, pushed + pushes + 1):  # noqa: B020
            hold.push(*frame(pushed))
        for popped in range(popped + 1, min(popped + pops, pushed) + 1):  # noqa: B020
            assert hold.front[0] == frame(popped)
            hold.pop()
    assert (popped, hold.stored, bool(hold.front)) == (pushed, 0, False)
