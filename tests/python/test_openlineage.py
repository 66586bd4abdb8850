"""OpenLineage events: what they say, what they keep back, and how they are delivered."""

import json
import socket
import sqlite3
import threading
from contextlib import closing

import pytest
from catalogue import (
    ESTATE,
    LABELLED_VALUES,
    Event,
    add_sales,
    job_events,
    people,
    receiver,
    run_events,
    sales,
    send_to,
)
from project import Project


def of(events: list[Event], node: str) -> list[Event]:
    return [event for event in events if event["job"]["name"] == f"cases.{node}"]


def names(datasets: list[Event]) -> list[tuple[str, str]]:
    return [(dataset["namespace"], dataset["name"]) for dataset in datasets]


def origins(fields: list[Event]) -> list[tuple[str, str]]:
    return [(field["field"], field["transformations"][0]["type"]) for field in fields]


def test_datasets_are_named_by_the_conventions(project: Project) -> None:
    project.declare(ESTATE)
    project.variables["ERP_URL"] = "postgres://ann:hunter2@erp.example/sales?sslpassword=hunter3"
    events = job_events(project)
    assert {
        event["job"]["name"]: names(event["inputs"]) for event in events if "mart." not in event["job"]["name"]
    } == {
        "cases.erp.orders": [("postgres://erp.example:5432", "sales.public.orders")],
        "cases.web.carts": [("mysql://web.example:3306", "shop.carts"), ("mysql://web.example:3306", "audit.seen")],
        "cases.books.entries": [("mssql://sql.example:1444", "fin.dbo.Entries")],
        "cases.local.notes": [(f"sqlite://{project.folder.resolve()}/local.db", "notes")],
        "cases.crm.people": [("https://crm.example", "/v2/people")],
        "cases.logs.storms": [("azurekusto://help.kusto.windows.net", "Samples/StormEvents")],
        "cases.blobs.rates": [("abfss://in@acme.dfs.core.windows.net", "drop/rates/eur_*.csv")],
    }
    (stream,), (rule,), (publish,) = (of(events, node) for node in ("erp.orders", "mart.orders", "mart.orders->dw"))
    assert (
        names(stream["outputs"])
        == names(rule["inputs"])
        == [("file", f"{project.folder.resolve()}/lake/raw/erp/orders")]
    )
    assert names(rule["outputs"]) == names(publish["inputs"]) == [("s3://lake", "mart/orders")]
    assert names(publish["outputs"]) == [("postgres://dw.example:6543", "marts.mart.orders")]
    assert names(of(events, "mart.orders->out")[0]["outputs"]) == [("gs://exports", "daily/orders.parquet")]
    (email,) = rule["outputs"][0]["facets"]["columnLineage"]["fields"]["email"]["inputFields"]
    assert email["transformations"] == [{"type": "DIRECT", "masking": True}]
    assert not any(word in json.dumps(events) for word in ("ann:", "hunter", "literal", "password"))


@pytest.mark.parametrize(
    "url",
    [
        None,
        "postgres://ann:12/34@erp.example/sales",
        "postgres://ann:a?b@erp.example",
        "postgres://ann:12?a=b@erp.example",
        "postgres://ann:12/34?a=b@erp.example/sales",
        "postgres://erp.example:5432",
        "postgres://ann:hunter2@erp.example",
        "x",
    ],
)
def test_a_name_that_would_give_a_secret_away_is_a_placeholder(project: Project, url: str | None) -> None:
    project.declare(ESTATE)
    project.variables = {"ERP_URL": url} if url else {}
    (event,) = of(job_events(project), "erp.orders")
    assert names(event["inputs"]) == [("elt://cases", "erp.orders.source")]


@pytest.mark.parametrize(
    ("source", "selection", "expected"),
    [
        (
            "odbc { url = 'Driver={SQL Server};Server=db;Database=fin' }",
            "query = 'select top 5 id from [dbo].[T] with (nolock)'",
            ("mssql://db:1433", "fin.dbo.T"),
        ),
        (
            "postgres { url = 'postgres://db/sales' }",
            "query = 'select id from Orders, generate_series(1, 3) g'",
            ("postgres://db:5432", "sales.public.orders"),
        ),
        (
            "postgres { url = 'postgres://db/sales?user=ann@corp' }",
            "table = 'orders'",
            ("postgres://db:5432", "sales.public.orders"),
        ),
        ("rest { url = secret('WITH_PATH') }", "path = '/people', format csv", ("https://crm.example", "/people")),
        ("rest { url = secret('BARE') }", "path = '/people', format csv", ("elt://cases", "app.rows.source")),
    ],
)
def test_what_a_stream_reads_is_named(project: Project, source: str, selection: str, expected: tuple[str, str]) -> None:
    project.variables = {"WITH_PATH": "https://crm.example/v2", "BARE": "https://crm.example"}
    project.declare(f"""
        source app: {source}
        stream app.rows -> bronze {{
          {selection}
          load full
          columns {{ id: int64 }}
        }}""")
    (event,) = job_events(project)
    assert names(event["inputs"]) == [expected]


def test_masking_is_told_only_where_it_is_sure(project: Project) -> None:
    project.declare("""
        external drop.people { path = 'people.csv', format csv, columns { id: int64, email: string, phone: string } }
        l2 gold.steps {
          from drop.people
          redact email with mask(2)
          redact phone with null
          derive loud = upper(email)
          rename { email -> contact }
        }
        l2 gold.query { sql { select count(email) as emails from drop.people } }""")
    assert {
        name: [field["transformations"][0].get("masking") for field in column["inputFields"]]
        for event in job_events(project)
        for name, column in event["outputs"][0]["facets"]["columnLineage"]["fields"].items()
    } == {"id": [False], "contact": [True], "phone": [], "loud": [None], "emails": [None]}


def test_job_events_need_only_the_plan(project: Project) -> None:
    sales(project)
    project.variables["OPENLINEAGE_NAMESPACE"] = "finance"
    stream, rule, daily = job_events(project, "gold.daily")
    assert (daily["job"]["namespace"], "run" in daily) == ("finance", False)
    assert daily["job"]["facets"]["sql"]["query"].startswith("select cast(sold_at as date) as day")
    assert names(stream["inputs"]) == [("file", f"{project.folder.resolve()}/in/sales")]
    assert origins(stream["outputs"][0]["facets"]["columnLineage"]["fields"]["id"]["inputFields"]) == [
        ("Sale ID", "DIRECT")
    ]
    assert rule["outputs"][0]["facets"]["schema"]["fields"][2] == {"name": "qty", "type": "int32"}
    lineage = daily["outputs"][0]["facets"]["columnLineage"]
    assert origins(lineage["fields"]["total"]["inputFields"]) == [("qty", "DIRECT")]
    assert ("shop", "INDIRECT") in origins(lineage["dataset"])
    assert names(of(job_events(project), "gold.cities")[0]["inputs"])[0][1].endswith("/in/shops.csv")


def test_each_attempt_starts_and_ends(project: Project) -> None:
    sales(project)
    send_to(project)
    project.succeed("run", "--dry-run")
    assert not (project.folder / "events.jsonl").exists()
    report = json.loads(project.succeed("run", "--format=json"))
    events = run_events(project)
    attempts: dict[str, list[str]] = {}
    for event in events:
        attempts.setdefault(event["run"]["runId"], []).append(event["eventType"])
    assert list(attempts.values()) == [["START", "COMPLETE"]] * len(project.rows("select id from elt.instances"))
    assert {event["run"]["facets"]["parent"]["run"]["runId"] for event in events} == {report["run_id"]}
    assert "warnings" not in report

    (landed,), (built,) = (of(events, node)[-1]["outputs"] for node in ("drop.sales", "silver.sales"))
    assert landed["outputFacets"]["outputStatistics"]["size"] == (project.folder / "in/sales/1.csv").stat().st_size
    assert built["outputFacets"]["outputStatistics"]["rowCount"] == 3
    assert [dataset["facets"]["version"]["datasetVersion"] for dataset in (landed, built)] == ["1", "0"]
    assertions = of(events, "silver.sales")[-1]["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert [(one["name"], one["success"], one["actual"], one["severity"]) for one in assertions] == [
        ("positive", False, "1", "warn"),
        ("small", False, "1", "warn"),
        ("few", True, "0", "error"),
    ]
    first = of(events, "gold.daily")[1]
    times = first["run"]["facets"]["nominalTime"]
    assert (times["nominalStartTime"], times["nominalEndTime"]) == ("2025-03-01T00:00:00Z", "2025-03-02T00:00:00Z")
    assert first["inputs"][0]["facets"]["version"]["datasetVersion"] == "0"
    assert first["outputs"][0]["facets"]["dataQualityAssertions"]["assertions"][0]["success"]
    assert names(first["outputs"]) == names(of(job_events(project), "gold.daily")[0]["outputs"])

    project.run()
    assert run_events(project) == events


def test_a_failure_claims_only_what_was_judged(project: Project) -> None:
    sales(project)
    project.run()
    send_to(project)
    add_sales(project, "2", "6,a,200,2025-03-03")
    project.fail("run")
    start, end = of(run_events(project), "silver.sales")
    assert (start["eventType"], end["eventType"]) == ("START", "FAIL")
    assert "`few` does not hold" in end["run"]["facets"]["errorMessage"]["message"]
    assertions = end["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert [(one["name"], one["success"]) for one in assertions] == [("small", False), ("few", False)]
    assert "outputFacets" not in end["outputs"][0]


def test_the_slice_that_is_staged_last_has_the_version(project: Project) -> None:
    sales(project)
    project.run()
    send_to(project)
    project.run("-s", "gold.daily", "--rebuild")
    ends = [event["outputs"][0]["facets"] for event in run_events(project) if event["eventType"] == "COMPLETE"]
    assert [facets.get("version", {}).get("datasetVersion") for facets in ends] == [None, "2"]
    rows = project.rows("select table_version, rows_deleted from elt.instances where node = 'gold.daily' order by id")
    assert rows[2:] == [(2, 0), (2, 2)]


@pytest.mark.parametrize("later_name", ["gold.endless", "gold.renamed"])
def test_the_next_run_aborts_what_a_killed_one_began(project: Project, later_name: str) -> None:
    project.write("in/numbers.csv", "id\n" + "".join(f"{number}\n" for number in range(10_000)))
    project.declare("""
        external drop.numbers { path = 'numbers.csv', format csv, columns { id: int64 } }
        l2 gold.endless {
          sql { select count(*) as sums from drop.numbers a, drop.numbers b, drop.numbers c where a.id + b.id < c.id }
        }""")
    events: list[Event] = []
    has_begun = threading.Event()

    def answer(event: Event, _: str | None) -> int:
        events.append(event)
        has_begun.set()
        return 201

    with receiver(answer) as url:
        send_to(project, f"'{url}'")
        with project.start("run") as process:
            has_begun.wait(600)
            process.kill()
        project.write("in/numbers.csv", "id\n1\n")
        project.edit("gold.endless", later_name)
        project.run()
        project.run()
    start, end = (event for event in events if event["run"]["runId"] == events[0]["run"]["runId"])
    assert (start["eventType"], end["eventType"], end["job"]["name"]) == ("START", "ABORT", "cases.gold.endless")
    assert end["run"]["facets"]["parent"] == start["run"]["facets"]["parent"]


def test_no_labelled_value_is_in_an_event(project: Project) -> None:
    people(project)
    send_to(project)
    assert "kim@" not in project.fail("run")
    events = run_events(project)
    assert [event["eventType"] for event in events].count("FAIL") == 3
    assert "`adult` does not hold" in of(events, "silver.checked")[-1]["run"]["facets"]["errorMessage"]["message"]
    assert "does not fit int32" in of(events, "gold.cast")[-1]["run"]["facets"]["errorMessage"]["message"]
    assert not any(value in json.dumps(events) for value in LABELLED_VALUES)


def test_a_server_gets_the_key_and_a_second_try(project: Project) -> None:
    sales(project)
    received: list[tuple[Event, str | None]] = []

    def answer(event: Event, key: str | None) -> int:
        received.append((event, key))
        return 503 if len(received) == 1 else 201

    with receiver(answer) as url:
        send_to(project, "secret('CATALOGUE')")
        project.variables = {"CATALOGUE": url, "OPENLINEAGE_API_KEY": "sesame"}
        _, errors = project.call("run", "-s", "drop.sales")
    assert [(event["eventType"], key) for event, key in received] == [
        (kind, "Bearer sesame") for kind in ("START", "START", "COMPLETE")
    ]
    assert "warning" not in errors


def test_a_slow_answer_holds_up_no_other_attempt(project: Project) -> None:
    sales(project)
    for number in range(10, 30):
        add_sales(project, str(number), f"{number},a,2,2025-03-01")
    attempts: dict[str, list[str]] = {}
    has_company = threading.Event()

    def answer(event: Event, _: str | None) -> int:
        kinds = attempts.setdefault(event["run"]["runId"], [])
        if len(attempts) > 1:
            has_company.set()
        has_company.wait()
        kinds.append(event["eventType"])
        return 201

    with receiver(answer) as url:
        send_to(project, f"'{url}'")
        try:
            _, errors = project.call("run", "-s", "drop.sales")
        finally:
            has_company.set()
    assert "warning" not in errors
    assert list(attempts.values()) == [["START", "COMPLETE"]] * 21


def test_an_address_without_its_scheme_is_not_taken_for_a_file(project: Project) -> None:
    sales(project)
    address = "localhost:5000/api/v1/lineage"
    send_to(project, f"'{address}'")
    assert "put http://" in project.fail("check")
    project.edit(f"'{address}'", "secret('CATALOGUE')", "project.elt")
    project.variables["CATALOGUE"] = address
    assert "put http://" in project.call("run")[1]
    assert not list(project.folder.glob("localhost*"))


def test_a_receiver_that_never_answers_holds_up_nothing(project: Project) -> None:
    sales(project)
    released = threading.Event()
    with receiver(lambda *_: 201 if released.wait() else 500) as url:
        send_to(project, f"'{url}'")
        try:
            _, errors = project.call("run")
        finally:
            released.set()
    assert "warning: 10 of 10 lineage events did not arrive: the receiver is too slow" in errors
    assert project.column("select sum(total) from gold.daily") == [10]


def test_a_refusal_names_the_key(project: Project) -> None:
    sales(project)
    with receiver(lambda *_: 401) as url:
        send_to(project, f"'{url}'")
        (warning,) = json.loads(project.succeed("run", "--format=json"))["warnings"]
    assert "401" in warning and "OPENLINEAGE_API_KEY" in warning


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("'http://ann:hunter2@127.0.0.1:PORT/?token=hunter2'", "cannot reach the receiver"),
        ("secret('UNSET_CATALOGUE')", "needs the secret `UNSET_CATALOGUE`"),
        ("'in'", "cannot write in"),
    ],
)
def test_a_receiver_that_is_not_there_costs_one_warning(project: Project, value: str, cause: str) -> None:
    sales(project)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        send_to(project, value.replace("PORT", str(deaf.getsockname()[1])))
        _, errors = project.call("run")
    (warning,) = (line for line in errors.splitlines() if line.startswith("warning"))
    assert "lineage" in warning and cause in warning and "hunter2" not in warning


def test_events_join_up_from_a_database_to_a_database(project: Project) -> None:
    with closing(sqlite3.connect(project.folder / "erp.db")) as database:
        database.executescript(
            """create table orders (id integer, changed timestamp);
            insert into orders values (1, '2025-03-01 10:00:00'), (2, '2025-03-02 10:00:00')"""
        )
    project.declare("""
        source erp: sqlite { url = 'erp.db' }
        sink dw: sqlite { url = 'dw.db' }
        stream erp.orders -> bronze {
          table = 'orders'
          load watermark changed { start = '2025-03-01', window = 1d }
          columns { id: int64, changed: timestamp }
        }
        stream erp.numbered -> bronze {
          table = 'orders'
          load watermark id { start = 1 }
          columns { id: int64 }
        }
        l2 gold.orders {
          from erp.orders
          publish to dw 'mart'
        }""")
    send_to(project)
    project.run("--now", "2025-03-02T12:00:00Z")
    events, folder = run_events(project), project.folder.resolve()
    first, rule, publish = (of(events, node)[1] for node in ("erp.orders", "gold.orders", "gold.orders->dw"))
    assert names(first["inputs"]) == [(f"sqlite://{folder}/erp.db", "orders")]
    assert (names(first["outputs"]), names(rule["outputs"])) == (names(rule["inputs"]), names(publish["inputs"]))
    assert names(publish["outputs"]) == [(f"sqlite://{folder}/dw.db", "mart")]
    times = first["run"]["facets"]["nominalTime"]
    assert (times["nominalStartTime"], times["nominalEndTime"]) == ("2025-03-01T00:00:00Z", "2025-03-02T00:00:00Z")
    assert of(events, "erp.orders")[-1]["run"]["facets"]["nominalTime"]["nominalEndTime"] == "2025-03-02T12:00:00Z"
    assert "nominalTime" not in of(events, "erp.numbered")[1]["run"]["facets"]
    assert [one["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] for one in (first, publish)] == [1, 2]
    assert publish["inputs"][0]["facets"]["version"] == rule["outputs"][0]["facets"]["version"]
    assert "version" not in publish["outputs"][0]["facets"]


def test_an_error_carries_no_credential_to_an_event_or_the_page(project: Project) -> None:
    with receiver(lambda *_: 403) as url:
        project.declare(f"""
            source crm: rest {{ url = '{url.replace("//", "//ann:hunter2@")}?key=hunter3' }}
            stream crm.people -> bronze {{
              path = 'people', params = {{ 'token' = 'hunter4' }}, body = {{ 'all' = true }}, format json
              load full
              columns {{ id: int64 }}
            }}""")
        send_to(project)
        project.fail("run")
    events, page = run_events(project), project.succeed("docs")
    assert "403" in events[-1]["run"]["facets"]["errorMessage"]["message"] and "403" in page
    assert not any(word in json.dumps(events) + page for word in ("ann:", "hunter"))
