import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigrun.model.events import STRUCTURAL, JobEnded
from rigrun.model.masking import MaskedStream, Masker

# Few letters, so that secrets overlap each other and themselves.
TEXT = st.text("ab\n", max_size=40)
SECRETS = st.lists(st.text("ab", min_size=1, max_size=5), max_size=3)


def in_chunks(masker, chunks):
    stream = MaskedStream(masker)
    return b"".join(stream.feed(chunk.encode()) for chunk in chunks) + stream.flush()


@given(SECRETS, st.lists(TEXT, max_size=6))
def test_chunk_borders_change_nothing(secrets, chunks):
    masker = Masker(secrets)
    assert in_chunks(masker, chunks).decode() == masker.text("".join(chunks))


@given(SECRETS, TEXT)
def test_exactly_the_characters_of_secrets_are_hidden(secrets, text):
    hidden = {
        start + offset
        for secret in secrets
        for start in range(len(text))
        if text.startswith(secret, start)
        for offset in range(len(secret))
    }
    rest = "".join(char for at, char in enumerate(text) if at not in hidden)
    assert Masker(secrets).text(text).replace("*", "") == rest


def test_output_is_held_back_only_while_it_could_be_a_secret():
    stream = MaskedStream(Masker(["hunter2"]))
    assert stream.feed(b"progress 10%") == b"progress 10%"
    assert stream.feed(b" hunt") == b" "
    assert stream.feed(b"ing") == b"hunting"


def test_an_endless_run_of_one_secret_is_not_buffered():
    stream = MaskedStream(Masker(["aaaa"]))
    assert [stream.feed(b"a" * 1000) for _ in range(3)] == [b"***", b"", b""]
    assert len(stream._held) < 4


SECRET = 'p@ss/"wo\'rd"+é'


@pytest.mark.parametrize(
    "spelling",
    [
        quote(SECRET, safe=""),
        json.dumps(SECRET)[1:-1],
        SECRET.replace("'", "'\\''"),
        base64.b64encode(SECRET.encode()).decode(),
    ],
)
def test_usual_encodings_are_masked(spelling):
    assert Masker([SECRET]).text(f"<{spelling}>") == "<***>"


@pytest.mark.parametrize("user", ["u", "us", "use"])
def test_a_secret_inside_basic_authentication_is_masked(user):
    header = base64.b64encode(f"{user}:{SECRET}\n".encode()).decode()
    assert len(Masker([SECRET]).text(header)) <= 14 < len(header)


def test_each_line_of_a_secret_is_masked_but_not_its_punctuation():
    masker = Masker(['{\n  "key": "abcdef"\n}\n'])
    assert masker.text('> "key": "abcdef" {}') == "> *** {}"


def test_blank_secrets_mask_nothing():
    assert Masker(["", " \n"]).text("a b\n") == "a b\n"


def test_events_are_masked_except_where_readers_compare_them():
    event = JobEnded("success", "success", "no success", outputs={"x": "success!"})
    masked = Masker(["success"]).fields(event, keep=STRUCTURAL)
    assert (masked.key, masked.result) == ("success", "success")
    assert (masked.reason, masked.outputs) == ("no ***", {"x": "***!"})
