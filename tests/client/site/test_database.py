import traceback
from datetime import date
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest

from flame_client.cli import main
from flame_client.site import database
from flame_client.site.database import Database
from flame_common.errors import FlameError
from flame_common.tables import read_table
from support import postgres as server
from support.federation import consortium, files_in
from support.tables import patients

sqlalchemy = pytest.importorskip("sqlalchemy")

OMOP = Path(__file__).parents[3] / "examples" / "omop" / "cohort.sql"
TYPED = quote(server.PASSWORD, safe="")


@pytest.fixture(scope="module")
def running():
    with server.postgres() as url:
        yield url


@pytest.fixture
def postgres(running, monkeypatch):
    monkeypatch.setenv(database.PASSWORD, server.PASSWORD)
    return running


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/ward 1.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    url = request.getfixturevalue(request.param)
    store(url, people=patients(30))
    return url


def with_password(url, password=TYPED):
    return url.replace("@", f":{password}@")


def store(url, **tables):
    engine = sqlalchemy.create_engine(with_password(url), poolclass=sqlalchemy.NullPool)
    for name, table in tables.items():
        table.to_sql(name, engine, index=False, if_exists="replace")


def opened(url, folder, query):
    (folder / "rows.sql").write_text(query)
    return Database.of(url, folder / "rows.sql")


def rows(url, folder, query, run="1"):
    return read_table(opened(url, folder, query).snapshot(folder, run)).frame


def test_a_query_reads_as_its_export_does(url, tmp_path):
    query = "-- all; of them\nSELECT * FROM people WHERE sex NOT LIKE '%:x;' ORDER BY 1;\n"
    patients(30).to_csv(tmp_path / "export.csv", index=False)
    expected = read_table(tmp_path / "export.csv").frame
    pd.testing.assert_frame_equal(rows(url, tmp_path, query), expected)


def test_a_study_keeps_its_rows_and_the_next_replaces_them(url, tmp_path):
    query = "SELECT * FROM people"
    rows(url, tmp_path, query)
    store(url, people=patients(40))
    assert [len(rows(url, tmp_path, query, run)) for run in "12"] == [30, 40]
    (kept,) = (tmp_path / "query").glob("*/*")
    assert kept.stat().st_mode & 0o077 == 0


def test_the_database_itself_refuses_to_write(url, tmp_path):
    writing = {
        "s": "WITH x AS (SELECT 1) DELETE FROM people RETURNING *",
        "p": "SELECT * FROM people FOR UPDATE",
    }
    with pytest.raises(FlameError, match=r"read-?only"):
        rows(url, tmp_path, writing[url[0]])
    assert len(rows(url, tmp_path, "SELECT * FROM people")) == 30


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("DELETE FROM people", "one statement"),
        ("SELECT 1; COMMIT; DELETE FROM people", "one statement"),
        ("", "one statement"),
        ("SELECT * FROM people WHERE age < 0", "gives no rows"),
        ("SELECT agee FROM people", "did not run the query.*agee"),
        ("SELECT age, score AS age FROM people", "both named 'age'"),
    ],
)
def test_mistakes_in_the_query(url, tmp_path, query, said):
    with pytest.raises(FlameError, match=said):
        rows(url, tmp_path, query)


def test_without_read_only_transactions_no_word_may_write(tmp_path):
    with pytest.raises(FlameError, match="has the word INTO"):
        opened("mssql://", tmp_path, "SELECT * INTO copy FROM people")
    assert opened("mssql://", tmp_path, "SELECT 'delete' AS \"into\", updated FROM people")


def test_a_mistyped_sqlite_file_is_not_created(sqlite, tmp_path):
    with pytest.raises(FlameError, match="Cannot connect"):
        opened(sqlite, tmp_path, "SELECT 1").check()
    assert not list(tmp_path.glob("*.db"))


def test_no_error_quotes_the_url(postgres, tmp_path):
    typed, address = with_password(postgres, "hunter2"), postgres.partition("@")[2]
    for url in (
        typed,
        f"{postgres}?password=hunter2",
        f"{typed}?no_such_option=hunter2",
        with_password(postgres, "a@hunter2"),
        typed.replace("@", ""),
        typed.replace("://", ":/"),
        typed.replace("postgresql", "postgress"),
    ):
        with pytest.raises(FlameError) as caught:
            source = opened(url, tmp_path, "SELECT 1")
            assert "hunter2" not in repr(source)
            source.check()
        shown = "".join(traceback.format_exception(caught.value.with_traceback(None)))
        assert not any(part in shown for part in ("hunter2", server.USER, address[:9])), shown
        assert caught.value.__context__ is None


def test_a_url_in_the_wrong_place_is_not_echoed(tmp_path, capsys):
    url = "sqlite:///hunter2.db"
    assert main(["check", f"--kit={tmp_path}", f"--data={url}"]) == 1
    assert main(["check", f"--kit={tmp_path}", "--data=rows.sql", f"--query={url}"]) == 1
    with pytest.raises(SystemExit):
        main(["check", f"--kit={tmp_path}", url])
    said = "".join(capsys.readouterr())
    assert "needs --query" in said and "hunter2" not in said


def test_the_omop_example_on_a_synthetic_database(postgres, tmp_path):
    def table(names, *records):
        return pd.DataFrame(records, columns=names.split())

    stay, before, after = date(2020, 6, 1), date(2020, 3, 1), date(2020, 9, 1)
    store(
        postgres,
        person=table(
            "person_id year_of_birth gender_concept_id",
            *[(1, 1950, 8507), (2, 1940, 8532), (3, 1960, 0), (4, 1970, 8507)],
        ),
        visit_occurrence=table(
            "person_id visit_concept_id visit_start_date",
            *[(1, 9201, stay), (1, 9201, after), (2, 262, stay), (3, 9201, stay), (4, 9202, stay)],
        ),
        measurement=table(
            "measurement_id person_id measurement_concept_id unit_concept_id measurement_date "
            "value_as_number",
            (1, 1, 3004249, 8876, date(2020, 1, 1), 150),
            (2, 1, 3004249, 8876, before, 140),
            (3, 1, 3004249, 8876, after, 90),
            (4, 2, 3016723, 8840, before, 1.25),
            (5, 3, 3016723, 8749, before, 110),
        ),
        condition_occurrence=table(
            "person_id condition_concept_id condition_start_date", (1, 7, before), (2, 7, after)
        ),
        concept_ancestor=table("ancestor_concept_id descendant_concept_id", (201826, 7)),
        observation_period=table(
            "person_id observation_period_end_date", (2, date(2022, 1, 1)), (3, after)
        ),
        death=table("person_id death_date", (1, after)),
    )
    expected = table(
        "person_id age sex systolic creatinine diabetes died_in_a_year",
        (1, 70, "M", 140, None, 1, 1),
        (2, 80, "F", None, 1.25, 0, 0),
        (3, 60, None, None, None, 0, None),
    )
    found = rows(postgres, tmp_path, OMOP.read_text())
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_postgresql_sqlite_and_a_file_give_the_model_of_three_files(postgres, sqlite, tmp_path):
    names, models, said = ("north", "east", "south"), [], ""
    urls = {"north": postgres, "east": sqlite}
    (query := tmp_path / "rows.sql").write_text("SELECT * FROM people ORDER BY patient_id")
    for from_databases in (False, True):
        (folder := tmp_path / str(from_databases)).mkdir()
        with consortium(folder, names) as made:
            flags = dict.fromkeys(names, ())
            for name, url in urls.items() if from_databases else ():
                store(url, people=pd.read_csv(folder / f"{name}.csv"))
                (folder / f"{name}.csv").unlink()
                flags[name] = f"--data={with_password(url)}", f"--query={query}"
            study = ["--set=report.enabled=false", "--set=include=[age >= 60]"]
            serving = made.serve(*study, rounds=2)
            serving.says("is listening")
            checked = made.client("north", *flags["north"], command="check")
            assert "'age >= 60' excludes" in checked.ends()
            clients = [made.client(name, *flags[name]) for name in names]
            said = "".join(program.ends() for program in (serving, checked, *clients))
            models.append(files_in(made.run / "model"))
    assert models[0] == models[1]
    assert "Database: postgresql" in said and "Excluded by 'age >= 60'" in said
    written = [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    for secret in (TYPED, server.PASSWORD, server.USER, "ward 1.db"):
        assert not any(secret.encode() in content for content in written)
    assert not list(folder.rglob("rows.sql"))
