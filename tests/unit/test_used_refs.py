"""Which refs count as used, from git's trace of a job."""

import json

from hypothesis import given
from hypothesis import strategies as st

from wheelyard.workers.downloads.git_activity import GitActivity
from wheelyard.workers.downloads.snapshots import overlaid

ONE, TWO = "https://a.test/one", "https://a.test/two"
REFS = st.dictionaries(
    st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join), st.sampled_from("12"), max_size=4
).map(
    lambda refs: {name: each for name, each in refs.items() if not any(other.startswith(f"{name}/") for other in refs)}
)


def events(sid, name, worktree=None, url=None):
    yield {"sid": sid, "event": "start", "argv": ["git", name, sid]}
    yield {"sid": sid, "event": "cmd_name", "name": name}
    if worktree:
        yield {"sid": sid, "event": "def_repo", "worktree": worktree}
    if url:
        yield {"sid": sid, "event": "child_start", "child_class": "remote-https", "argv": ["git", "origin", url]}


def test_a_command_counts_for_every_repository_unless_it_is_known_to_be_another_s(tmp_path):
    trace = [
        *events("first", "clone", "/project/one", f"{ONE}/"),
        *events("second", "clone", "/project/two", TWO),
        *events("in-first", "merge", "/project/one"),
        *events("in-second", "merge", "/project/two"),
        *events("in-source", "tag", "/project"),
        *events("in-a-copy", "merge", "/tmp/moved"),
        *events("listing", "ls-remote", "/project/two", ONE),
    ]
    broken = ["", "[]", '{"sid": 1}', '{"sid": "x", "event": "start", "argv": [1]}', '{"sid": "x", "ev', "[" * 9999]
    (tmp_path / "git-trace").write_text("\n".join([*broken, *map(json.dumps, trace)]))
    activity = GitActivity.read(tmp_path)
    found = {url: [command.words[-1] for command in activity.commands_on(url, [ONE, TWO])] for url in (ONE, TWO)}
    assert found == {ONE: ["first", "in-first", "in-a-copy", "listing"], TWO: ["second", "in-second", "in-a-copy"]}


@given(REFS, REFS)
def test_recorded_refs_replace_only_those_that_git_cannot_hold_beside_them(live, recorded):
    def clashes(name):
        return any(f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in recorded)

    assert overlaid(live, recorded) == {name: each for name, each in live.items() if not clashes(name)} | recorded
