import pytest

from rigrun.model.errors import InputError
from rigrun.model.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("10GiB", 10 << 30), ("10 gb", 10 << 30), ("1.5G", 3 << 29), ("512m", 1 << 29), ("7B", 7)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "10", "-1G", "1,5G", "GiB", "1e3M", "10 gallons"])
def test_a_size_needs_a_number_and_a_unit(text):
    with pytest.raises(InputError, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("1.5", 1.5), ("10m", 600), ("1h 30min", 5400), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "soon", "1h30", "nan"])
def test_bad_durations(text):
    with pytest.raises(InputError, match="is not a duration"):
        parse_duration(text)


def test_formatting_gives_two_units_at_most():
    times = [format_duration(each) for each in (0, 0.26, 9.99, 59.7, 61, 3600, 90061)]
    assert times == ["0s", "0.3s", "10s", "1m", "1m1s", "1h", "1d1h"]
    assert [format_size(each) for each in (5, 1536, 24 << 30)] == ["5 B", "1.5 KiB", "24 GiB"]
