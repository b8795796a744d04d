"""Summary tables, the triggers that keep them current, and indexes for large installations"""

import sqlite3
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

NEVER = "'1970-01-01 00:00:00.000000'"
STORED = sa.text("removed_at IS NULL")
BUILD_INDEXES = [
    ("task", "id"),
    *(("task", name, "id") for name in ("status", "project_id", "python", "ref", "variant")),
    *(("task", "project_id", name, "id") for name in ("status", "ref")),
    ("task", "project_id", "finished_at"),
    ("of_build", "task", "id"),
]


def upgrade() -> None:
    _create_tables()
    _change_indexes()
    _fill()
    _watch("build", ["status", "task", "project_id"], _build_counts)
    _watch("build", ["attempt", "log_size"], _build_totals)
    _watch("build", ["status", "task", "project_id", "priority", "needs", "variant", "built_on", "waits_for"], _lanes)
    _watch("step", ["seconds", "name"], _step_totals)
    _watch("wheel", ["removed_at", "sha256", "size"], _wheel_totals)
    _watch("listing", ["channel", "variant", "distribution"], _shelves)
    _trigger("project_insert", "INSERT", "project", [_count_builds("NEW.id", "'queued'", 0, "TRUE")])
    turn = f"UPDATE lane SET last_turn_at = coalesce(NEW.last_turn_at, {NEVER}) WHERE project_id = NEW.id"
    _trigger("project_turn", "UPDATE OF last_turn_at", "project", [turn])
    if _is_sqlite() and sqlite3.sqlite_version_info >= (3, 34):
        _create_wheel_search()


def _create_wheel_search() -> None:
    """Index the columns that a search reads. None of them ever changes, and the search checks what it finds."""
    op.execute("CREATE VIRTUAL TABLE wheel_search USING fts5(words, content='', columnsize=0, tokenize='trigram')")
    words = "{0}.filename || ' ' || {0}.channel || ' ' || {0}.variant || ' ' || substr({0}.sha256, 1, 8)"
    insert = f"INSERT INTO wheel_search (rowid, words) SELECT {{0}}.id, {words}"
    op.execute(f"{insert.format('wheel')} FROM wheel")
    _trigger("wheel_search_insert", "INSERT", "wheel", [insert.format("NEW")])


def _create_tables() -> None:
    def table(name: str, key: list[str], /, **columns: Any) -> None:
        made = [sa.Column(each, kind, nullable=False, autoincrement=each == "id") for each, kind in columns.items()]
        op.create_table(name, *made, sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"))

    text, number, large, time = sa.String(), sa.Integer(), sa.BigInteger(), sa.DateTime(timezone=True)
    table("total", ["name"], name=text, amount=large, seconds=sa.Double())
    table("build_count", ["project_id", "status"], project_id=number, status=text, builds=number, revision=large)
    lane = {"project_id": number, "precedence": number, "needs": text, "preference": text, "waits_for": number}
    table("lane", ["id"], id=number, **lane, last_turn_at=time, first_build=number, size=number)
    table("lane_place", ["build_id"], build_id=number, lane_id=number)
    shelf = {"distribution": text, "channel": text, "variant": text}
    table("shelf", list(shelf), **shelf, listings=number, latest_wheel=number)
    _index("build_count", "revision")
    _index("lane", *lane, unique=True)
    _index("lane", "precedence", "last_turn_at", "first_build")
    _index("lane", "waits_for")
    _index("lane_place", "lane_id", "build_id")
    _index("shelf", "distribution", "latest_wheel")
    _index("shelf", "channel", "variant", "distribution")


def _change_indexes() -> None:
    for name in ("python_id", "ref_id", "of_build"):
        op.drop_index(f"ix_build_{name}", "build")
    for columns in BUILD_INDEXES:
        _index("build", *columns)
    op.create_index("ix_build_alike", "build", ["task", "project_id", "status", "variant", "platform", "reused", "id"])
    op.drop_index("ix_wheel_channel_variant_distribution", "wheel")
    op.drop_index("ix_wheel_distribution", "wheel")
    _index("wheel", "filename", "channel", "variant")
    for columns in ((), ("distribution",), ("channel",), ("distribution", "channel")):
        _index("wheel", *columns, "rejected", "id", sqlite_where=STORED, postgresql_where=STORED)
    _index("distribution", "project_id")


def _index(table: str, *columns: str, **options: Any) -> None:
    op.create_index(op.f(f"ix_{table}_{'_'.join(columns)}"), table, list(columns), **options)


def _fill() -> None:
    lane = ", ".join(_lane_of("build").values())
    for statement in (
        "INSERT INTO total SELECT 'queued', count(*), 0 FROM build WHERE status = 'queued'",
        "INSERT INTO total SELECT 'attempts', coalesce(sum(attempt), 0), 0 FROM build",
        "INSERT INTO total SELECT 'log bytes', coalesce(sum(log_size), 0), 0 FROM build",
        "INSERT INTO total SELECT 'wheel bytes', coalesce(sum(size), 0), 0"
        " FROM (SELECT max(size) AS size FROM wheel WHERE removed_at IS NULL GROUP BY sha256) AS files",
        "INSERT INTO total SELECT 'step ' || name, count(*), sum(seconds)"
        " FROM step WHERE seconds IS NOT NULL GROUP BY name",
        "INSERT INTO build_count SELECT project_id, status, count(*), 1"
        " FROM build WHERE task = 'build' GROUP BY project_id, status",
        "INSERT INTO build_count SELECT id, 'queued', 0, 1 FROM project WHERE TRUE ON CONFLICT DO NOTHING",
        f"INSERT INTO lane ({', '.join(_lane_of('build'))}, last_turn_at, first_build, size)"
        f" SELECT {lane}, coalesce(max(last_turn_at), {NEVER}), min(build.id), count(*)"
        f" FROM build JOIN project ON project.id = project_id WHERE status = 'queued' GROUP BY {lane}",
        f"INSERT INTO lane_place SELECT build.id, lane.id FROM build, lane WHERE {_is_lane_of('build')}",
        "INSERT INTO shelf SELECT distribution, channel, variant, count(*), max(wheel_id)"
        " FROM listing GROUP BY channel, variant, distribution",
    ):
        op.execute(statement)


# Each of the next functions gives the statements that count a row in (NEW, 1) or out (OLD, -1).


def _build_counts(row: str, sign: int) -> list[str]:
    return [
        _add_to_total("'queued'", f"{sign}", f"{row}.status = 'queued'"),
        _count_builds(f"{row}.project_id", f"{row}.status", sign, f"{row}.task = 'build'"),
    ]


def _build_totals(row: str, sign: int) -> list[str]:
    sums = {"'attempts'": f"{row}.attempt", "'log bytes'": f"{row}.log_size"}
    return [_add_to_total(name, f"{sign} * {value}", f"{value} <> 0") for name, value in sums.items()]


def _step_totals(row: str, sign: int) -> list[str]:
    return [_add_to_total(f"'step ' || {row}.name", f"{sign}", f"{row}.seconds IS NOT NULL", f"{sign} * {row}.seconds")]


def _wheel_totals(row: str, sign: int) -> list[str]:
    twin = f"SELECT 1 FROM wheel WHERE sha256 = {row}.sha256 AND id <> {row}.id AND removed_at IS NULL"
    return [_add_to_total("'wheel bytes'", f"{sign} * {row}.size", f"{row}.removed_at IS NULL AND NOT EXISTS ({twin})")]


def _lanes(row: str, sign: int) -> list[str]:
    lane, own = _lane_of(row), _is_lane_of(row)
    if sign < 0:
        first = "(SELECT min(build_id) FROM lane_place WHERE lane_id = lane.id)"
        return [
            f"DELETE FROM lane_place WHERE build_id = {row}.id",
            f"DELETE FROM lane WHERE {own} AND size = 1",
            f"UPDATE lane SET size = size - 1, first_build = {first} WHERE {own}",
        ]
    return [
        f"INSERT INTO lane ({', '.join(lane)}, last_turn_at, first_build, size)"
        f" SELECT {', '.join(lane.values())}, coalesce(last_turn_at, {NEVER}), {row}.id, 1"
        f" FROM project WHERE id = {row}.project_id AND {row}.status = 'queued'"
        f" ON CONFLICT ({', '.join(lane)}) DO UPDATE SET size = lane.size + 1,"
        f" first_build = CASE WHEN {row}.id < lane.first_build THEN {row}.id ELSE lane.first_build END",
        f"INSERT INTO lane_place SELECT {row}.id, id FROM lane WHERE {own}",
    ]


def _shelves(row: str, sign: int) -> list[str]:
    own = " AND ".join(f"{name} = {row}.{name}" for name in ("channel", "variant", "distribution"))
    if sign < 0:
        return [
            f"DELETE FROM shelf WHERE {own} AND listings = 1",
            f"UPDATE shelf SET listings = listings - 1 WHERE {own}",
        ]
    return [
        f"INSERT INTO shelf VALUES ({row}.distribution, {row}.channel, {row}.variant, 1, {row}.wheel_id)"
        " ON CONFLICT (distribution, channel, variant)"
        " DO UPDATE SET listings = shelf.listings + 1, latest_wheel = excluded.latest_wheel"
    ]


def _add_to_total(name: str, amount: str, condition: str, seconds: str = "0") -> str:
    return (
        f"INSERT INTO total SELECT {name}, {amount}, {seconds} WHERE {condition} ON CONFLICT (name)"
        " DO UPDATE SET amount = total.amount + excluded.amount, seconds = total.seconds + excluded.seconds"
    )


def _count_builds(project_id: str, status: str, change: int, condition: str) -> str:
    next_revision = "(SELECT coalesce(max(revision), 0) + 1 FROM build_count)"
    return (
        f"INSERT INTO build_count SELECT {project_id}, {status}, {change}, {next_revision} WHERE {condition}"
        " ON CONFLICT (project_id, status)"
        " DO UPDATE SET builds = build_count.builds + excluded.builds, revision = excluded.revision"
    )


def _lane_of(row: str) -> dict[str, str]:
    member = "json_extract({}.built_on, '$.{}')" if _is_sqlite() else "{}.built_on ->> '{}'"
    place = [f"coalesce({member.format(row, key)}, '')" for key in ("machine", "worker")]
    device = f"CASE WHEN {row}.variant = 'cpu' THEN 'cpu' ELSE 'gpu' END"
    return {
        "project_id": f"{row}.project_id",
        "precedence": f"-{row}.priority",
        "needs": f"CAST({row}.needs AS TEXT)",
        "preference": " || ' ' || ".join([f"{row}.task", device, *place]),
        "waits_for": f"coalesce({row}.waits_for, 0)",
    }


def _is_lane_of(row: str) -> str:
    return " AND ".join([f"{row}.status = 'queued'", *(f"lane.{k} = {v}" for k, v in _lane_of(row).items())])


def _watch(table: str, columns: list[str], count: Callable[[str, int], list[str]]) -> None:
    """Count each row in when it is added, out when it is deleted, and out and in when one of `columns` changes."""
    name = count.__name__.lstrip("_")
    _trigger(f"{name}_insert", "INSERT", table, count("NEW", 1))
    _trigger(f"{name}_delete", "DELETE", table, count("OLD", -1))
    _trigger(f"{name}_update", f"UPDATE OF {', '.join(columns)}", table, count("OLD", -1) + count("NEW", 1))


def _trigger(name: str, event: str, table: str, statements: list[str]) -> None:
    body = "".join(f"{statement};\n" for statement in statements)
    if _is_sqlite():
        op.execute(f"CREATE TRIGGER {name} AFTER {event} ON {table} BEGIN\n{body}END")
        return
    # BEFORE, since PostgreSQL would run AFTER triggers only once a statement has changed all of its rows.
    body += f"RETURN {'OLD' if event == 'DELETE' else 'NEW'};\n"
    op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN\n{body}END $$")
    op.execute(f"CREATE TRIGGER {name} BEFORE {event} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()")


def _is_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"
