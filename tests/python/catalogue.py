"""Projects that give lineage events and pages something to show, and a server that receives events."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from project import Project
from standins import Reply, Request, serve

Event = dict[str, Any]

SALES = """
stream drop.sales -> bronze {
  path = 'sales/*.csv'
  format csv
  load files
  rejects { limit = 5 }
  columns { id: int64 from 'Sale ID', shop: string, qty: int32, sold_at: timestamptz }
}
external drop.shops {
  path = 'shops.csv'
  format csv
  key shop
  columns { shop: string, city: string }
}
--- Each sale once.
l1 silver.sales {
  from drop.sales
  expect positive: qty > 0 else reject
  expect small: qty < 5 else warn
  expect few: qty < 100 else fail
  rejects { limit = 5 }
  key id
}
l2 gold.daily {
  sql { select cast(sold_at as date) as day, sum(qty) as total from silver.sales where shop <> 'test' group by 1 }
  expect some: total > 0 else fail
  slice by day on silver.sales.sold_at
}
l2 gold.cities {
  sql { select city, count(*) as sales from silver.sales s join drop.shops p on p.shop = s.shop group by city }
}
"""

# Nothing here is ever run.
ESTATE = """
source erp: postgres { url = secret('ERP_URL') }
source web: mysql { url = 'mysql://ann:literal-password@Web.example/shop?ssl=literal-query' }
source books: odbc {
  url = 'Driver={ODBC Driver 18 for SQL Server};PWD={literal;Server=password};Server=tcp:sql.example,1444;Database=fin'
}
source local: sqlite { url = 'local.db' }
source crm: rest { url = 'https://crm.example/v2?key=literal-query' }
source logs: kusto { url = 'https://help.kusto.windows.net', database = 'Samples' }
source blobs: files { location = 'abfss://in@acme.dfs.core.windows.net/drop' }
zone mart: curated { location = 's3://lake/mart' }
sink dw: postgres { url = 'postgresql://ann:literal-password@dw.example:6543/marts' }
sink out: files { location = 'gs://exports/daily' }

stream erp.orders -> bronze {
  table = 'orders'
  load full
  columns { id: int64, email: string @pii, address: struct { city: string } }
}
stream web.carts -> bronze {
  query = 'with open as (select id from carts) select id from open join audit.seen using (id)'
  load full
  columns { id: int64 }
}
stream books.entries -> bronze {
  table = '[Entries]'
  load full
  columns { id: int64 }
}
stream local.notes -> bronze {
  table = 'notes'
  load full
  columns { id: int64 }
}
stream crm.people -> bronze {
  path = '/people'
  format csv
  load full
  columns { id: int64 }
}
stream logs.storms -> bronze {
  table = 'StormEvents'
  load full
  columns { id: int64 }
}
stream blobs.rates -> bronze {
  path = 'rates/eur_*.csv'
  format csv
  load files
  columns { id: int64 }
}
l2 mart.orders {
  from erp.orders
  select id, email
  redact email with mask(2)
  publish to dw 'mart.orders'
  publish to out 'orders.parquet'
}
"""

PEOPLE = """
stream drop.people -> bronze {
  path = 'people.csv'
  format csv
  load full
  rejects { limit = 5 }
  columns { email: string @pii, born: date @pii, age: int32 }
}
l1 silver.checked {
  from drop.people
  expect adult: age >= 18 else fail
}
l1 silver.keyed {
  from drop.people
  key email
}
l2 gold.cast { sql { select cast(email as int) as number from drop.people } }
l2 gold.births {
  sql { select born, count(*) as people from drop.people group by born }
  slice by day on drop.people.born
}
"""

LABELLED_VALUES = ["kim@", "1971-02", "sometime"]


def sales(project: Project) -> None:
    """Of five rows, the stream rejects one and the rule another."""
    project.declare(SALES)
    project.write("in/shops.csv", "shop,city\na,Oslo\n")
    rows = ["1,a,2,2025-03-01", "2,a,7,2025-03-01", "3,a,1,2025-03-02", "4,a,-1,2025-03-02", "5,a,many,2025-03-02"]
    add_sales(project, "1", *rows)


def add_sales(project: Project, name: str, *rows: str) -> None:
    project.write(f"in/sales/{name}.csv", "Sale ID,shop,qty,sold_at\n" + "".join(f"{row}T10:00:00Z\n" for row in rows))


def people(project: Project) -> None:
    """Three rules fail on it, each because of a labelled value."""
    project.declare(PEOPLE)
    project.write("in/people.csv", "email,born,age\nkim@x,1971-02-03,9\nkim@x,1971-02-03,40\nkim@y,sometime,40\n")


def send_to(project: Project, value: str = "'events.jsonl'") -> None:
    project.edit("project cases\n", f"project cases {{ lineage_url = {value} }}\n", "project.elt")


def parse(lines: str) -> list[Event]:
    return [json.loads(line) for line in lines.splitlines()]


def job_events(project: Project, *arguments: str) -> list[Event]:
    return parse(project.succeed("lineage", "--format=openlineage", *arguments))


def run_events(project: Project) -> list[Event]:
    return parse((project.folder / "events.jsonl").read_text())


@contextmanager
def receiver(answer: Callable[[Event, str | None], int]) -> Iterator[str]:
    """`answer` gets each event and its `Authorization` header, and gives the status."""

    def reply(request: Request) -> Reply:
        return Reply(status=answer(json.loads(request.body), request.headers["Authorization"]))

    with serve(reply) as server:
        yield f"{server.url}/api/v1/lineage"
