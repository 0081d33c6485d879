"""Logs as shops really write them."""

import gzip
import json
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import ingested, real_data, write_log

from nextclick.components import ingest, sessionise
from nextclick.components.logs import files
from nextclick.components.settings import BeamSettings
from nextclick.serving.errors import UserError

START = datetime(2026, 3, 12, 22, 50, tzinfo=UTC)
SESSIONS = [[f"sku {(3 * s + i * i) % 7}" for i in range(2 + s % 3)] for s in range(12)]
ROWS = [
    (f"s{s}", item, START + timedelta(minutes=40 * s + 7 * i))
    for s, items in enumerate(SESSIONS)
    for i, item in enumerate(items)
]
SHUFFLED = sorted(ROWS, key=lambda row: row[2].timestamp() * 7919 % 101)


def text(header="session_id,item_id,timestamp", row="{s},{i},{t:%Y-%m-%d %H:%M:%S}", rows=SHUFFLED):
    def fields(s, i, t):
        seconds = int(t.timestamp())
        zoned = t.astimezone(timezone(timedelta(hours=t.minute % 5 - 2)))
        return {"s": s, "i": i, "t": t, "e": seconds, "z": zoned.isoformat(), "n": s[1:], "number": i[-1]}

    return "".join(f"{line}\n" for line in [*filter(None, [header]), *(row.format(**fields(*r)) for r in rows)])


def read(tmp_path, content, name="log.csv", **settings):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return ingested(tmp_path, tmp_path / name, **settings)


SAME = {
    "clean": text(),
    "semicolons": text().replace(",", ";"),
    "tabs": text().replace(",", "\t"),
    "bars": text().replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + text().replace("\n", "\r\n"),
    "carriage returns": text().replace("\n", "\r"),
    "no last line break": text().rstrip(),
    "letter case and spaces": text(" Session ID , ITEM-ID,TimeStamp ", " {s} , {i}  , {t:%Y-%m-%d %H:%M:%S} "),
    "quotes": text('"session", "item", "time"', '"{s}", "{i}", "{e}"'),
    "empty rows": "\n" + text().replace("\ns3", "\n\n,,\n  \ns3") + "\n\n",
    "title": "Clicks, March 2026\n\n" + text(),
    "padded title": "Item report,,\n,,\n" + text(),
    "sep line": "sep=;\n" + text().replace(",", ";"),
    "repeated header": text(rows=SHUFFLED[:9]) + text(rows=SHUFFLED[9:]),
    "line breaks in another column": text("session,note,item,time", '{s},"a,\nb",{i},{e}'),
    "zones": text(row="{s},{i},{z}"),
    "epoch seconds": text(row="{s},{i},{e}.25"),
    "decimal commas": text("session;item;time", "{s};{i};{e},25"),
    "epoch milliseconds": text(row="{s},{i},{e}000"),
    "epoch microseconds": text(row="{s},{i},{e}000000"),
    "day first": text(row="{s},{i},{t:%d/%m/%Y %H:%M}"),
    "dots": text(row="{s},{i},{t:%d.%m.%y %H:%M:%S}"),
    "month first": text(row="{s},{i},{t.month}/{t.day}/{t:%Y %I:%M:%S %p}"),
    "named month": text(row='{s},{i},"{t:%b %d, %Y %I:%M %p}"'),
    "compact": text(row="{s},{i},{t:%Y%m%d%H%M%S}"),
    "date and time apart": text("session,item,Date,Time", "{s},{i},{t:%Y-%m-%d},{t:%H:%M:%S}"),
    "an unusual time column": text("session,item,dwell_time,viewed_at", "{s},{i},{number},{z}"),
    "visitors": text("visitorid,item,time", "{s},{i},{e}"),
    "Yoochoose": text("Session ID,Timestamp,Item ID,Category", "{s},{t:%Y-%m-%dT%H:%M:%S}.277Z,{i},0"),
    "Diginetica": text("sessionId;userId;itemId;timeframe;eventdate", "{s};NA;{i};{e};2016-05-09", ROWS),
    "RetailRocket": text("timestamp,visitorid,event,itemid,transactionid", "{e}000,{s},view,{i},"),
    "REES46": text(
        "event_time,event_type,product_id,category_id,category_code,brand,price,user_id,user_session",
        "{t:%Y-%m-%d %H:%M:%S} UTC,view,{i},1,a.b,,1.5,1,{s}",
    ),
    "Tmall": text("user_id,item_id,cat_id,seller_id,brand_id,time_stamp,action_type",
                  "7,{i},1,2,,03{n:0>2},0", ROWS).replace(",0300,", ",0228,"),
    "GRU4Rec": text("SessionId\tItemId\tTime", "{s}\t{i}\t{e}.5"),
    "RecBole": text("session_id:token\titem_id:token\ttimestamp:float", "{s}\t{i}\t{e}.0"),
    "JSON Lines": text(None, '{{"sessionId": {n}, "itemId": "{i}", "ts": "{z}", "page": {{"a": 1}}}}'),
    "OTTO": "".join(
        json.dumps({"session": s, "events": [
            {"aid": i, "ts": int(t.timestamp() * 1000), "type": "clicks"} for k, i, t in SHUFFLED if k == f"s{s}"
        ]}) + "\n"
        for s in range(12)
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SAME)
def test_every_ordinary_way_to_save_a_log_gives_the_same_sessions(tmp_path, name):
    summary, sessions = read(tmp_path, SAME[name])
    assert sessions == SESSIONS
    assert summary.account.kept == len(ROWS)
    assert not summary.account.broken


@pytest.mark.parametrize("name", ["title", "line breaks in another column", "carriage returns", "OTTO"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_cut_among_workers_gives_the_same_sessions(tmp_path, name, zipped):
    content = gzip.compress(SAME[name].encode()) if zipped else SAME[name]
    assert read(tmp_path, content, "log.txt" + ".gz" * zipped, beam=BeamSettings(block_bytes=200))[1] == SESSIONS


def test_yoochoose_without_a_header_and_columns_by_number(tmp_path):
    numbers = [[item[-1] for item in session] for session in SESSIONS]
    assert read(tmp_path, text(None, "{n},{t:%Y-%m-%dT%H:%M:%S}.277Z,{number},S"), "clicks.dat")[1] == numbers
    assert read(tmp_path, text(None), session_column="1", item_column="2", time_column="3")[1] == SESSIONS


def test_parquet_folders_and_globs(tmp_path):
    (folder := tmp_path / "logs [1]").mkdir()
    keys, items, times = zip(*SHUFFLED[:20], strict=True)
    table = {
        "session": keys,
        "item": pa.array(items).dictionary_encode(),
        "time": pa.array(times, pa.timestamp("ns", "Asia/Tokyo")),
    }
    pa.parquet.write_table(pa.table(table), folder / "day 1.parquet", row_group_size=7)
    (folder / "day 2.csv").write_text(text(rows=SHUFFLED[20:]))
    for clutter in ("_SUCCESS", "README.md", "day 3.csv"):
        (folder / clutter).write_text("")
    assert (
        ingested(folder, folder)[1] == ingested(tmp_path, tmp_path / "*" / "day*", folder / "day 2.csv")[1] == SESSIONS
    )


def test_whole_ids_that_pandas_saved_as_floats_stay_whole(tmp_path):
    pa.parquet.write_table(
        pa.table({"session": [1, 1, 1], "item": [12345678901.0, None, 7.0]}), tmp_path / "log.parquet"
    )
    assert ingested(tmp_path, tmp_path / "log.parquet")[1] == [["12345678901", "7"]]


@pytest.mark.parametrize(
    "times", ["1700000000002 1700000000001 1700000000000", "1700000000.000003 1700000000.000002 1700000000.000001"]
)
def test_times_lose_no_precision(tmp_path, times):
    rows = "".join(f"1,{item},{time}\n" for item, time in zip("cba", times.split(), strict=True))
    assert read(tmp_path, "session,item,time\n" + rows)[1] == [["a", "b", "c"]]


def test_ties_keep_row_order_never_id_order(tmp_path):
    assert read(tmp_path, text(row="{s},{i},1700000000", rows=ROWS))[1] == SESSIONS


def test_with_no_time_column_rows_are_in_time_order_and_it_says_so(tmp_path):
    summary, sessions = ingested(tmp_path, write_log(tmp_path / "log.csv", SESSIONS))
    assert sessions == SESSIONS
    assert "row order" in summary.notes[0]


def test_a_late_date_settles_day_first_and_otherwise_the_user_must(tmp_path):
    early = "session,item,time\n" + "1,b,01/02/2026\n" * 6000 + "1,a,02/01/2026\n"
    assert read(tmp_path, early + "2,a,13/02/2026\n")[1][0][0] == "a"
    assert read(tmp_path, early, time_format="month-first")[1][0][0] == "b"
    with pytest.raises(UserError, match=r"line 2.*01/02/2026.*day-first or month-first"):
        read(tmp_path, early)


def test_gaps_event_types_double_clicks_and_bots(tmp_path):
    clicks = [
        ("u", "a", 0),
        ("u", "a", 1),
        ("u", "b", 1801),
        ("u", "c", 3602),
        ("u", "d", 3603),
        *(("bot", f"x{n}", 9000 + n) for n in range(9)),
    ]
    log = (
        "user,item,time,event\n"
        + "".join(f"{u},{i},{1700000000 + t},View\n" for u, i, t in clicks)
        + "u,z,1700000002,cart\n"
    )
    summary, sessions = read(tmp_path, log, event_types=["view"], merge_repeats=True, bot_clicks=8)
    assert sessions == [["a", "b"], ["c", "d"]]
    assert summary.account.dropped == {"bot session": 9, "double click": 1, "other event type": 1}


def test_every_row_is_accounted_for(tmp_path):
    log = text(rows=ROWS) + "s1,,2026-03-13\nNA,sku 1,2026-03-13\nlone,sku 1,2026-03-13\ns1,sku 1,soon\ns11,sku"
    account = read(tmp_path, log, beam=BeamSettings(block_bytes=300))[0].account
    assert (account.read, account.kept) == (len(ROWS) + 5, len(ROWS))
    assert [(row.line - len(ROWS), row.reason) for row in account.examples] == [
        (2, "no item id"), (3, "no session id"), (5, "unreadable time"), (6, "wrong number of fields")
    ]  # fmt: skip


REFUSED = {
    "is empty": ["", "\n\n", "session,item,time\n", "session,item,time", "session,item\n,\n"],
    "Nothing is left.*one-click": ["session,item\n1,a\n2,b\n"],
    "--item-column.*'session', 'thing'": ["session,thing\n1,a\n1,b\n"],
    "'item_id' or 'product_id'.*--item-column": ["session,item_id,product_id\n1,a,b\n"],
    "--session-column or --user-column": ["item,time\na,1\n"],
    "visitors but no times": ["user,item\n1,a\n"],
    "unknown unit": ["user,item,time\n1,a,45000.5\n1,b,45000.6\n"],
    "not read as a time": ["session,item,time\n1,a,soon\n", "session,item,time\n1,a,1.7E+12\n"],
    "rows are broken(.|\n)*line 38": [text() + "s1,sku 1\n" * 9, text() + 's1,"sku 1\n' + text(None)],
    "not UTF-8": [text().encode("utf-16"), text().replace("sku", "é").encode("cp1252")],
    "workbook": [b"PK\x03\x04rest"],
    "limit of 1024 bytes": [text() + f"s1,{'x' * 1025},2026-03-13\n"],
    "not like JSON Lines": ['[\n  {\n    "session": 1\n  }\n]\n'],
}


@pytest.mark.parametrize(
    ("message", "content"), [(m, c) for m, contents in REFUSED.items() for c in contents], ids=lambda v: str(v)[:20]
)
def test_bad_input_gets_a_message_that_names_the_cause(tmp_path, message, content):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_cut_off_gzip_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a whole gzip"):
        read(tmp_path, gzip.compress(text().encode())[:-20], "log.csv.gz")


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(files, "MAX_LINE_BYTES", 20), (sessionise, "MAX_SESSION_CLICKS", 3), (ingest, "MAX_ITEMS", 6)],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(UserError, match="the limit of"):
        read(tmp_path, text())


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_the_papers_pickles(tmp_path, protocol):
    sessions = [[1, 2, 3], [1, 2], [4, 4]]
    pair = ([s[:end] for s in sessions for end in range(len(s) - 1, 0, -1)], [t for s in sessions for t in s[:0:-1]])
    for data in (sessions, pair):
        assert read(tmp_path, pickle.dumps(data, protocol), "train.txt", format="sessions")[1] == [
            [*map(str, s)] for s in sessions
        ]


@pytest.mark.parametrize("protocol", [0, 4])
def test_a_pickle_cannot_run_code(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(UserError, match="only plain lists"):
        read(tmp_path, pickle.dumps([[Trap()]], protocol), "train.txt", format="sessions")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("name", "settings", "rows", "first"),
    [
        ("eshop-clothing-2008.csv.gz", {"item_column": "page 2 (clothing model)"}, 165_474, ["A13", "A16", "B4"]),
        ("diginetica-item-views.csv", {}, 12_391, ["9654", "33043", "32118"]),  # by timeframe, not by row
        ("yoochoose-train.tsv.gz", {}, 70_278, ["214716935", "214832672"]),
        ("yoochoose-test.tsv.gz", {}, 13_568, ["214536502", "214536506"]),
        ("retailrocket-sessions.csv", {}, 10_080, ["285930", "357564", "67045"]),
        ("otto.jsonl", {}, 862, ["1517085", "1563459", "1309446"]),
    ],
)
def test_real_logs(tmp_path, name, settings, rows, first):
    summary, sessions = ingested(tmp_path, real_data(f"logs/{name}"), **settings)
    assert summary.account.read == rows
    assert set(summary.account.dropped) <= {"one-click session"}
    assert first in [session[: len(first)] for session in sessions]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", [",", ";", "\t", " ", ", "])
def test_session_files(tmp_path, separator, newline):
    content = "\ufeff007,7,\n\n7,NA,8\n".replace(",", separator).replace("\n", newline)
    assert read(tmp_path, content, "train.txt", format="sessions")[1] == [["007", "7"], ["7", "NA", "8"]]


def test_no_reader_lets_in_an_id_that_could_not_be_served(tmp_path):
    summary, sessions = read(tmp_path, text() + 's1,"a\tb",2026-03-13\ns1,"a\nb",2026-03-13\ns1,a\0,2026-03-13\n')
    assert (sessions, summary.account.broken) == (SESSIONS, 3)
    with pytest.raises(UserError, match="control character"):
        read(tmp_path, pickle.dumps([["a\nb", "c"]]), "train.txt", format="sessions")
