import pytest
import typer.main
from typer.testing import CliRunner

from support.service import listening
from support.stack import TOKEN
from wheelyard.cli.main import app
from wheelyard.core.errors import InputError

TOP = typer.main.get_command(app)


def options_below(command, words=()):
    yield from ((words, command, each) for each in command.params if each.param_type_name == "option")
    for name, inner in getattr(command, "commands", {}).items():
        yield from options_below(inner, (*words, name))


def parse(*words):
    """Parse as the program does, and run no command."""
    TOP.make_context("wheelyard", list(words))


def test_every_flag_of_every_command_keeps_all_its_values_or_refuses_a_second():
    kept, refused = [], []
    for words, command, option in options_below(TOP):
        first, last = option.opts[0], (option.secondary_opts or option.opts)[-1]
        given = [first, last] if option.is_flag else [first, "1", last, "2"]
        if option.multiple:
            parse(*words, *given)
            values = command.make_context(words[-1], given, resilient_parsing=True).params[option.name]
            assert list(map(str, values)) == ["1", "2"]
            kept.append(" ".join([*words, first]))
        elif option.secondary_opts or not option.is_flag:
            with pytest.raises(InputError, match=f"`wheelyard {' '.join(words)}` takes one value for {first}"):
                parse(*words, *given)
            refused.append(" ".join([*words, first]))
    assert {"token create --project", "build --python"} <= set(kept)
    assert {"submit --ref", "project set --require-reproducible", "image build --platform"} <= set(refused)


def test_only_different_values_of_a_real_flag_are_refused():
    parse("build", ".", "--gpu", "--gpu", "--ref", "main", "--branch=main")
    parse("shell", ".", "--ref", "main", "-c", "--ref=other")
    parse("build", "--out", "a", "--", "--out=b")
    with pytest.raises(InputError) as refusal:
        parse("submit", "--token=wy_one", "demo", "--token", "wy_two")
    assert "wy_" not in refusal.value.message


@pytest.mark.slow
def test_a_token_covers_every_project_that_was_named(site):
    site.add_project("other")
    with listening(site) as url:
        runner = CliRunner(env={"WHEELYARD_URL": url, "WHEELYARD_TOKEN": TOKEN})
        assert runner.invoke(app, ["token", "create", "ci", "--project", "demo", "--project", "other"]).exit_code == 0
        assert " demo,other " in runner.invoke(app, ["token", "list"]).stdout
