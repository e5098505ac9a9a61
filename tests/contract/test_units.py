import pytest

from pinfold.contract.units import parse_duration, parse_megabytes


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"90": 90, "1.5s": 1.5, "250ms": 0.25, "10m": 600, "1h30m": 5400, " 1H 30 min\r\n": 5400, "7d": 604800}.items(),
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "m", "-5s", "1h30", "10 weeks", "nan", "inf", "1e3", "1.2.3s", "1..5m"])
def test_a_bad_duration_shows_how_to_write_one(text):
    with pytest.raises(ValueError, match="like 90s"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "megabytes"), {"512": 512, "512m": 512, "2G": 2048, " 1.5 GiB\n": 1536, "1k": 1, "1TB": 2**20}.items()
)
def test_sizes(text, megabytes):
    assert parse_megabytes(text) == megabytes


@pytest.mark.parametrize("text", ["", "G", "-1g", "512b", "1g1m", "lots"])
def test_a_bad_size_shows_how_to_write_one(text):
    with pytest.raises(ValueError, match="like 512m"):
        parse_megabytes(text)
