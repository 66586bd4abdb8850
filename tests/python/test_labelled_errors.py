"""A server's error that quotes a labelled value is withheld, and a harmless one is not."""

from project import Project
from servers import Database
from standins import Reply, Request, serve

VALUE = "QX-771"


def shown(project: Project) -> str:
    """All that a failed run tells, on the terminal and in the ledger."""
    return project.fail("run") + str(project.column("select error from elt.instances"))


def publish(project: Project, label: str) -> None:
    project.write("in/s.csv", f"id,code\n1,{VALUE}\n")
    project.declare(f"""
        stream drop.s -> bronze {{
          path = 's.csv', format csv, load full
          columns {{ id: int64, code: string {label} }}
        }}
        l1 silver.t {{\n from drop.s\n publish to out 't'\n}}""")


def test_a_trigger_that_quotes_a_row(project: Project, postgres: Database) -> None:
    postgres.sql("""create table t (id bigint, code text);
        create function refuse() returns trigger language plpgsql as $$ begin raise 'bad %', new.code; end $$;
        create trigger refuse before insert on t for each row execute function refuse()""")
    project.connect("postgres", postgres.url)
    publish(project, "@pii")
    text = shown(project)
    assert VALUE not in text and "SQLSTATE P0001" in text
    publish(project, "")
    assert f"bad {VALUE}" in project.fail("run")


def test_a_unique_index_that_quotes_a_row(project: Project, mysql: Database) -> None:
    mysql.sql("create table t (id bigint, code varchar(20) unique)")
    project.connect("mysql", mysql.url)
    publish(project, "@pii")
    project.write("in/s.csv", f"id,code\n1,{VALUE}\n2,{VALUE}\n")
    text = shown(project)
    assert VALUE not in text and "Duplicate entry" in text


def test_a_query_that_fails_on_a_value_or_on_a_name(project: Project, postgres: Database) -> None:
    postgres.sql(f"create table t as select '{VALUE}'::text as code")
    project.connect("postgres", postgres.url)
    project.declare("""stream app.t -> bronze {
      query = 'select code::int from t', load full
      columns { code: int32 @pii }
    }""")
    text = shown(project)
    assert VALUE not in text and "a value does not fit its type" in text
    project.edit("from t", "from gone")
    assert 'relation "gone" does not exist' in project.fail("run")


def test_an_api_that_quotes_a_row(project: Project) -> None:
    replies = [Reply({"errors": [f"{VALUE} is locked"]}), Reply({"message": f"{VALUE} is unknown"}, status=400)]

    def answer(_: Request) -> Reply:
        return replies.pop()

    with serve(answer) as server:
        project.declare(f"""source web: rest {{ url = '{server.url}' }}
            stream web.t -> bronze {{
              path = '/t', format json {{ records = 'data' }}, load full
              columns {{ code: string @pii }}
            }}""")
        text = shown(project) + shown(project)
    assert VALUE not in text and "400 Bad Request" in text and "the reply reports an error" in text
