"""ORC and Parquet files as Hive and Spark write them: with Java's zones and calendar, and in Hive 0.11's layout."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from project import Project
from test_formats import declare, orc, parquet, stored

TIMESTAMP, STRUCT, DECIMAL, DATE = 9, 12, 14, 15
DATA, SECONDARY = 1, 5
JULIAN, GREGORIAN = 1, 2
HOUR = 3600

# The numbers that Java's older classes give to these days.
LEGACY_DAYS = {
    date(1, 1, 1): -719164,
    date(1000, 3, 1): -354220,
    date(1582, 10, 4): -141428,
    date(1582, 10, 15): -141427,
    date(2024, 1, 1): 19723,
}


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def signed(number: int) -> int:
    return number * 2 if number >= 0 else -number * 2 - 1


def message(*fields: tuple[int, int | bytes | None]) -> bytes:
    """A message of Protocol Buffers, without the fields that are `None`."""
    return b"".join(
        varint(key << 3) + varint(value)
        if isinstance(value, int)
        else varint(key << 3 | 2) + varint(len(value)) + value
        for key, value in fields
        if value is not None
    )


def integers(numbers: Sequence[int]) -> bytes:
    return bytes([256 - len(numbers)]) + b"".join(map(varint, numbers))


def java_orc(kind: int, rows: int, streams: dict[int, bytes], zone: str = "", calendar: int | None = None) -> bytes:
    """One column, `v`. As in Hive 0.11, there is no metadata section, and a type has no precision."""
    data = b"".join(streams.values())
    listed = [(1, message((1, stream), (2, 1), (3, len(content)))) for stream, content in streams.items()]
    stripe_footer = message(*listed, (2, message((1, 0))), (2, message((1, 0))), (3, zone.encode() or None))
    stripe = message((1, 3), (2, 0), (3, len(data)), (4, len(stripe_footer)), (5, rows))
    root = message((1, STRUCT), (2, varint(1)), (3, b"v"))
    footer = message((3, stripe), (4, root), (4, message((1, kind))), (6, rows), (11, calendar))
    postscript = message((1, len(footer)), (2, 0), (4, b"\x00\x0b"), (8000, b"ORC"))
    return b"ORC" + data + stripe_footer + footer + postscript + bytes([len(postscript)])


def java_times(times: dict[datetime, int], zone: str, offset_in_2015: int) -> bytes:
    """`times` gives each time on the writer's clock its offset."""
    seconds, fractions = [], []
    for time, offset in times.items():
        days = LEGACY_DAYS.get(time.date(), (time.date() - date(1970, 1, 1)).days)
        instant = days * 24 * HOUR + time.hour * HOUR + time.minute * 60 + time.second - offset
        instant += instant < 0 and time.microsecond >= 1000
        seconds.append(signed(instant - (1420070400 - offset_in_2015)))
        fractions.append(time.microsecond * 1000 << 3)
    return java_orc(TIMESTAMP, len(times), {DATA: integers(seconds), SECONDARY: integers(fractions)}, zone, JULIAN)


@pytest.mark.parametrize(
    ("zone", "winter", "summer"),
    [("UTC", 0, 0), ("GMT+08:00", 8, 8), ("GMT-03:30", -3.5, -3.5), ("PST", -8, -7), ("America/Los_Angeles", -8, -7)],
)
def test_an_orc_time_is_that_of_its_writers_clock(project: Project, zone: str, winter: float, summer: float) -> None:
    standard = ["1000-03-01 01:02:03.5", "1850-07-01", "1969-12-31 20:00:00.25", "1970-01-01 03:00:00.25", "2024-01-01"]
    times = {datetime.fromisoformat(text): int(winter * HOUR) for text in standard}
    times |= {datetime(year, 7, 1, 12): int(summer * HOUR) for year in [2024, 2200, 9999]}
    project.write("in/t.orc", java_times(times, zone, int(winter * HOUR)))
    declare(project, "t.orc", "orc", "v: timestamp")
    assert [row["v"] for row in stored(project)] == list(times)


def test_an_unknown_zone_is_named(project: Project) -> None:
    project.write("in/t.orc", java_times({datetime(2024, 1, 1): 0}, "Mars/Olympus", 0))
    declare(project, "t.orc", "orc", "v: timestamp")
    assert "time zone, 'Mars/Olympus', is not known" in project.fail("run")


def test_arrows_orc_times_before_1970_keep_their_fractions(project: Project) -> None:
    nanoseconds = [-1, -100, -999, -1000, -500_000_000, -1_000_000_001, -86_399_123_456_789, 1999, None, 2**61 - 7]
    times = pa.array(nanoseconds, pa.timestamp("ns"))
    project.write("in/t.orc", orc(pa.table({"v": times, "inner": pa.ListArray.from_arrays(range(11), times)})))
    declare(project, "t.orc", "orc", "v: timestamp?, inner: list<timestamp?>")
    expected = pa.array([time and time // 1000 for time in nanoseconds], pa.timestamp("us")).to_pylist()
    assert stored(project) == [{"v": time, "inner": [time]} for time in expected]


@pytest.mark.parametrize("calendar", [None, JULIAN, GREGORIAN])
def test_orc_dates_are_in_the_calendar_that_the_file_names(project: Project, calendar: int | None) -> None:
    true_days = [(day - date(1970, 1, 1)).days for day in LEGACY_DAYS]
    days = true_days if calendar == GREGORIAN else list(LEGACY_DAYS.values())
    project.write("in/t.orc", java_orc(DATE, len(days), {DATA: integers([signed(day) for day in days])}, "", calendar))
    declare(project, "t.orc", "orc", "v: date")
    assert [row["v"] for row in stored(project)] == list(LEGACY_DAYS)


def test_the_decimals_of_hive_0_11_are_exact(project: Project) -> None:
    numbers = [(123456786547456, 7), (-5, 3), (12, -2), (0, 0), (1, 14)]
    digits = b"".join(varint(signed(number)) for number, _ in numbers)
    scales = integers([signed(scale) for _, scale in numbers])
    project.write("in/t.orc", java_orc(DECIMAL, len(numbers), {DATA: digits, SECONDARY: scales}))
    assert "v: decimal(38, 14)?" in project.succeed("infer", "in/t.orc")
    declare(project, "t.orc", "orc", "v: decimal(20, 10)")
    assert [row["v"] for row in stored(project)] == [Decimal(number).scaleb(-scale) for number, scale in numbers[:4]]
    assert project.column("select line from elt.rejects") == [5]


@pytest.mark.parametrize(
    ("metadata", "int96", "has_legacy_dates", "has_legacy_times"),
    [
        ({"version": "2.4.8"}, False, True, True),
        ({"version": "3.0.1"}, True, False, True),
        ({"version": "3.5.0", "legacyDateTime": ""}, False, True, True),
        ({"version": "3.5.0", "legacyDateTime": ""}, True, True, False),
        ({"version": "3.5.0", "legacyINT96": ""}, True, False, True),
        ({"version": "10.0.0"}, True, False, False),
    ],
)
def test_sparks_parquet_is_in_the_calendar_that_it_names(
    project: Project, metadata: dict[str, str], int96: bool, has_legacy_dates: bool, has_legacy_times: bool
) -> None:
    def days(is_legacy: bool) -> list[int]:
        return [number if is_legacy else (day - date(1970, 1, 1)).days for day, number in LEGACY_DAYS.items()]

    times = [day * 24 * HOUR * 10**6 + 5 for day in days(has_legacy_times)]
    columns = {
        "unread": pa.array(times, pa.timestamp("us", "UTC")),
        "days": pa.array([[day] for day in days(has_legacy_dates)], pa.list_(pa.date32())),
        "at": pa.array(times, pa.timestamp("us", "UTC")),
    }
    table = pa.table(columns, metadata={f"org.apache.spark.{key}": value for key, value in metadata.items()})
    project.write("in/t.parquet", parquet(table, use_deprecated_int96_timestamps=int96))
    declare(project, "t.parquet", "parquet", "days: list<date>, at: timestamptz")
    expected = [{"days": [day], "at": datetime(day.year, day.month, day.day, 0, 0, 0, 5, UTC)} for day in LEGACY_DAYS]
    assert stored(project) == expected


def test_sparks_early_times_are_moved_in_its_own_zone(project: Project) -> None:
    # Java's older classes put Los Angeles 8 hours behind UTC in the year 1000. Its mean time is 7:52:58 behind.
    legacy = (LEGACY_DAYS[date(1000, 3, 1)] * 24 + 8) * HOUR * 1000
    entries = {"version": "3.5.0", "legacyDateTime": "", "timeZone": "America/Los_Angeles"}
    metadata = {f"org.apache.spark.{key}": value for key, value in entries.items()}
    columns = {"at": pa.array([legacy], pa.timestamp("ms", "UTC")), "local": pa.array([datetime(1000, 3, 1)])}
    project.write("in/t.parquet", parquet(pa.table(columns, metadata=metadata)))
    declare(project, "t.parquet", "parquet", "at: timestamptz, local: timestamp")
    assert stored(project) == [{"at": datetime(1000, 3, 1, 7, 52, 58, tzinfo=UTC), "local": datetime(1000, 3, 1)}]
