"""A build's log: chunks of whole lines, addressed by line number."""

from collections.abc import Iterator, Sequence

from sqlmodel import Session, col, select

from wheelyard.service.database.connection import Database
from wheelyard.service.database.tables import BuildRow, LogChunkRow

CHUNK_CHARACTERS = 64 << 10
_CHUNKS_PER_READ = 16


def append_lines(session: Session, build: BuildRow, lines: Sequence[str]) -> None:
    for chunk in in_chunks(lines, CHUNK_CHARACTERS):
        first, build.log_lines = build.log_lines + 1, build.log_lines + len(chunk)
        text = "\n".join(chunk)
        build.log_size += len(text) + 1
        session.add(LogChunkRow(build_id=build.id, first_line=first, last_line=build.log_lines, text=text))


def in_chunks(lines: Sequence[str], characters: int) -> Iterator[Sequence[str]]:
    start = size = 0
    for position, line in enumerate(lines, start=1):
        size += len(line) + 1
        if size >= characters or position == len(lines):
            yield lines[start:position]
            start, size = position, 0


def read_lines(session: Session, build_id: int, after: int) -> list[str]:
    """The lines that follow line `after`, up to about a megabyte of them."""
    chunks = session.exec(
        select(LogChunkRow.first_line, LogChunkRow.text)
        .where(LogChunkRow.build_id == build_id, LogChunkRow.last_line > after)
        .order_by(col(LogChunkRow.last_line))
        .limit(_CHUNKS_PER_READ)
    )
    return [line for first, text in chunks for line in text.split("\n")[max(after + 1 - first, 0) :]]


def iterate_lines(db: Database, build_id: int, after: int, last: int) -> Iterator[list[str]]:
    """Lines `after + 1` to `last`, in batches. No transaction stays open while the reader is slow."""
    while after < last:
        with db.reading() as session:
            lines = read_lines(session, build_id, after)[: last - after]
        if not lines:
            return
        yield lines
        after += len(lines)
