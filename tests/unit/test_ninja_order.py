"""A changed file's compile moves to the front of its target, and nothing else in the manifest changes."""

from hypothesis import given
from hypothesis import strategies as st

from wheelyard.workers.inside.ninja_order import with_changed_first


def target(name, sources):
    compiles = "".join(f"build {name}/{each}.o: c_COMPILER ../{each}.c || x\n ARGS = -D{each}\n\n" for each in sources)
    return f"{compiles}build {name}.so: c_LINKER {name}/a.o\n\n"


def test_the_changed_file_comes_first_in_its_own_target():
    moved = with_changed_first((target("one", "ab") + target("two", "cde")).encode(), "/p/build", {"/p/e.c"})
    assert moved.decode() == target("one", "ab") + target("two", "ecd")


@given(st.lists(st.text("abcde", max_size=5), max_size=4), st.sets(st.sampled_from("abcde")))
def test_every_statement_stays_whole(targets, changed):
    manifest = "".join(target(f"t{number}", sources) for number, sources in enumerate(targets)).encode()
    moved = with_changed_first(manifest, "/p/build", {f"/p/{each}.c" for each in changed})
    assert sorted(moved.split(b"\n\n")) == sorted(manifest.split(b"\n\n"))
