import base64
import json
import re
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


def test_text_that_was_harmless_is_masked_once_it_holds_a_secret():
    masker = Masker(["first-secret"])
    assert [masker.text("say hunter2") for _ in range(2)] == ["say hunter2"] * 2
    masker.add("hunter2")
    assert [masker.text("say hunter2") for _ in range(2)] == ["say ***"] * 2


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


TOKEN = "tk_Qm7xT2LpZv9RkWc4YbN8sDgH3jAe6UfXoi"
LONG = "".join(f"{n * 7919:x}-/+" for n in range(1, 24))


def masked_in_any_chunks(secret, data):
    """What is left of the data, after checking that no chunk border lets more of it through."""
    masker = Masker([secret])
    whole = masker.data(data)
    for border in range(len(data)):
        stream = MaskedStream(masker)
        split = stream.feed(data[:border]) + stream.feed(data[border:]) + stream.flush()
        # Three bytes at the end of a write may be chance, and are not held back.
        assert len(split) <= len(whole) + 4, border
        assert split.count(b"***") == whole.count(b"***"), border
    return whole


@pytest.mark.parametrize("width", [76, 64, 20])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\\n"])
@pytest.mark.parametrize("before", [b"", b"u:", b"user:", b"x" * 55])
def test_base64_is_masked_wherever_its_lines_are_wrapped(width, ending, before):
    encoded = base64.b64encode(before + LONG.encode() + b"\n")
    wrapped = b"".join(encoded[at : at + width] + ending for at in range(0, len(encoded), width))
    start, rest = masked_in_any_chunks(LONG, wrapped).replace(ending, b"").split(b"***")
    assert len(start) <= len(before) * 4 / 3 + 1
    assert len(rest) <= 6


def test_indented_lines_of_base64_are_masked():
    lines = base64.encodebytes(LONG[:171].encode()).splitlines(keepends=True)
    assert Masker([LONG[:171]]).data(b"".join(b"E  " + line for line in lines)) == b"E  ***\n" * 3


def test_a_secret_with_colour_codes_in_it_is_masked_and_the_codes_are_kept():
    on, off = "\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"  # As `grep --color` writes them.
    line = f"key={on}{TOKEN[:3]}{off}{TOKEN[3:]}\n"
    assert masked_in_any_chunks(TOKEN, line.encode()).decode() == f"key={on}***{off}\n"
    rainbow = "".join(f"\x1b[38;5;{at}m{each}" for at, each in enumerate(TOKEN))
    assert re.sub(rb"\x1b.*?m", b"", masked_in_any_chunks(TOKEN, rainbow.encode())) == b"***"


@pytest.mark.parametrize(
    ("shown", "masked"),
    [
        (f"assert '{TOKEN[:12]}...{TOKEN[-13:]}' == 'x'\n", "assert '***...***' == 'x'\n"),
        (f"assert '{TOKEN[:12]}...{TOKEN[-13:-4]}...\n", "assert '***...***...\n"),
        (f"'Bearer tk_Qm...{TOKEN[-13:]}'\n", "'Bearer tk_Qm...***'\n"),
        (f"'{TOKEN[:10]}[17 chars]{TOKEN[-10:]}' != 'x'\n", "'***[17 chars]***' != 'x'\n"),
        (f"| {TOKEN[:17]}\N{HORIZONTAL ELLIPSIS} |\n", "| ***\N{HORIZONTAL ELLIPSIS} |\n"),
        (f"got {TOKEN[:-1]}\n", "got ***\n"),
        (f"got {TOKEN[3:]}\n", "got ***\n"),
    ],
)
def test_a_shortened_secret_is_masked(shown, masked):
    assert masked_in_any_chunks(TOKEN, shown.encode()).decode() == masked


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        ("production-7f3a9c", "Deploying to production...\nDeploying to production... done\n"),
        ("https://hooks.example.com/T0/B1/x9Yz", "see https://hooks.example.com/docs\n"),
        ("acme-training-data-eu-1", "copying acme-training-data-eu-2\n"),
        (TOKEN, "tk_Qm_download(...) \x1b[32mok\x1b[0m\n"),
    ],
)
def test_text_that_only_resembles_a_secret_is_left_alone(secret, text):
    assert masked_in_any_chunks(secret, text.encode()).decode() == text


@given(st.text(st.characters(codec="ascii"), max_size=20))
def test_a_finished_line_is_not_held_back(text):
    stream = MaskedStream(Masker([TOKEN]))
    for last in "aGZ":  # The token's base64 forms start with these.
        line = f"{text} {last}\n".encode()
        assert stream.feed(line) == line


@pytest.mark.parametrize("filler", [b"\x1b[0m", b"\n"])
def test_the_start_of_a_secret_does_not_hold_back_endless_output(filler):
    stream = MaskedStream(Masker([TOKEN]))
    assert stream.feed(base64.b64encode(TOKEN.encode())[:8]) == b""
    passed = sum(len(stream.feed(filler * 1000)) for _ in range(20))
    assert passed == 8 + 20_000 * len(filler)


@pytest.mark.parametrize(
    "name",
    [
        "HF_TOKEN",
        "WANDB_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "PGPASSWORD",
        "SYSTEM_ACCESSTOKEN",
        "HF_TOKEN_READ",
        "GH_PAT",
        "AZURE_STORAGE_KEY",
        "OPENAI_API_KEYS",
        "SLACK_WEBHOOK_URL",
        "npm_token",
    ],
)
def test_an_inherited_credential_is_masked(name):
    assert Masker(environ={name: TOKEN}).text(f"<{TOKEN}>") == "<***>"


@pytest.mark.parametrize("secret", [TOKEN, "correct-horse-battery", "hunter2"])
def test_both_pieces_of_a_secret_that_other_output_has_split_are_masked(secret):
    for size in range(1, len(secret)):
        start = "***" if size > 3 else secret[:size]
        text = f"key={secret[:size]}[warning]\n{secret[size:]} is set\n"
        assert Masker([secret]).text(text) == f"key={start}[warning]\n*** is set\n"


def test_the_pieces_of_a_split_key_may_come_far_apart():
    between = "[warning]\n" * 100
    for size in range(1, len(TOKEN)):
        start = "***" if size >= 8 else TOKEN[:size]
        chunks = [TOKEN[:size], between, between, f"{TOKEN[size:]}\n"]
        assert in_chunks(Masker([TOKEN]), chunks).decode() == f"{start}{between * 2}***\n"


def test_a_progress_bar_may_split_a_secret():
    text = "correct-h\r50% [3it/s]orse-battery\n"
    assert Masker(["correct-horse-battery"]).text(text) == "***\r50% [3it/s]***\n"


def test_a_start_is_completed_only_once_and_not_by_the_whole_secret():
    chunks = [f"{TOKEN[:-1]}!\n", "in\n", "in\n" * 100, "in\n"]
    assert in_chunks(Masker([TOKEN]), chunks).decode() == "***!\n***n\n" + "in\n" * 101
    url = "https://hooks.example.com/T0/B1/x9Yz"
    assert Masker([url]).text(f"https://pypi.org {url}") == "https://pypi.org ***"


def test_every_login_in_a_variable_is_masked():
    urls = "https://a:{}@one.test https://b:{}@two.test https://{}:x-oauth-basic@three.test"
    value = urls.format("Tr0ub4dor&3", "c0rrect-h0rse", TOKEN)
    assert Masker(environ={"PIP_EXTRA_INDEX_URL": value}).text(value) == urls.format(*["***"] * 3)


@pytest.mark.parametrize(
    "spell",
    [
        lambda secret: repr(secret)[1:-1],
        lambda secret: "\n".join(re.findall(".{1,9}", secret)),
        lambda secret: base64.urlsafe_b64encode(secret.encode()).decode(),
    ],
    ids=["repr", "wrapped", "urlsafe"],
)
def test_a_secret_is_masked_as_python_and_terminals_rewrite_it(spell):
    secret = "k>>>???\\Wc4'Yb\"N8s+H3j/e6U~~~f"
    assert masked_in_any_chunks(secret, f"<{spell(secret)}>".encode()) == b"<***>"


def test_only_the_password_of_an_inherited_url_is_masked():
    url = "https://ci:Tr0ub4dor@3@pypi.example.com/simple"
    assert Masker(environ={"PIP_INDEX_URL": url}).text(url) == url.replace("Tr0ub4dor@3", "***")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POSTGRES_PASSWORD", "postgres"),
        ("OPENAI_API_KEY", "not-needed"),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKEN", "100000000"),
        ("TOKEN_MODEL", "meta-llama/Llama-3.1-8B"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/ci/key.json"),
        ("HF_TOKEN_PATH", "/data/0123456789abcdef0/token"),
        ("CACHE_KEY", "0123456789abcdef0123"),
        ("GPG_KEY", "A035C8C19219BA821ECEA86B64E628F8D684696D"),
        ("REMOTE", "ssh://continuousintegration@example.com/models.git"),
        ("OLDPWD", "/home/ci/My Project"),
        ("DATABASE_URL", "postgresql://postgres:postgres@localhost/test"),
    ],
)
def test_an_inherited_variable_that_is_no_credential_is_left_alone(name, value):
    assert Masker(environ={name: value}).text(value) == value


@pytest.mark.parametrize("is_inherited", [False, True])
def test_a_strangers_guesses_at_a_secret_show_nothing(monkeypatch, is_inherited):
    monkeypatch.setenv("HF_TOKEN", TOKEN if is_inherited else "")
    masker = Masker.for_strangers([] if is_inherited else [TOKEN])
    guess = f"{TOKEN[:20]}...x"
    assert masker.text(f"{guess} {TOKEN}") == f"{guess} ***"
