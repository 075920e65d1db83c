from hypothesis import given
from hypothesis import strategies as st

from rigrun.engine.step_log import StepLog
from rigrun.model.masking import Masker
from rigrun.workflow.commands import AddMask


class Reader:
    markers = (b"::", b"##[")

    def read(self, line):
        words = line.strip()
        return [AddMask(words[7:])] if words.startswith("::mask ") else None


def logged(chunks):
    masker, written, commands = Masker(), [], []

    def apply(command):
        commands.append(command.secret)
        masker.add(command.secret)

    log = StepLog(masker, Reader(), apply, written.append)
    for chunk in [*filter(None, chunks), b""]:
        log.feed(chunk)
    return b"".join(written), commands


PIECES = st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b":", b"::mask s", b"##[", b"x", b"\xff"]))


@given(PIECES, st.integers(1, 7))
def test_chunk_borders_change_neither_commands_nor_output(pieces, size):
    data = b"".join(pieces)
    assert logged([data[at : at + size] for at in range(0, len(data), size)]) == logged([data])


def test_a_command_counts_only_at_the_start_of_a_line_and_from_then_on():
    data = b"abc ::mask no\n  ::mask abc\r\n::other abc\n::mask last"
    assert logged([data]) == (b"abc ::mask no\n::other ***\n", ["abc", "last"])


def test_an_endless_line_that_looks_like_a_command_is_passed_on():
    written = []
    log = StepLog(Masker(), Reader(), None, written.append)
    for chunk in [b"::", *[b"x" * 100_000] * 30]:
        log.feed(chunk)
    assert len(b"".join(written)) == 3_000_002
