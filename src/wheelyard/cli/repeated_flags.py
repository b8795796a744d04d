"""Refuses a flag that takes one value and was given several. Typer by itself keeps the last, and says nothing."""

from copy import copy
from typing import Any

from typer.core import TyperGroup, TyperOption

from wheelyard.core.errors import InputError


class CheckedGroup(TyperGroup):
    """The top command. It checks the words of whichever command they name, however deeply that is nested."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, args, ctx.info_name)
        return super().parse_args(ctx, args)


def _refuse_repeats(command: Any, words: list[str], name: str) -> None:
    """Parse the words as if every flag were repeatable. Other mistakes are left for the real parse to report."""
    collecting = copy(command)
    collecting.params = [copy(parameter) for parameter in command.params]
    single = [each for each in collecting.params if isinstance(each, TyperOption) and not (each.multiple or each.count)]
    for option in single:
        option.multiple = True
    context = command.context_class(collecting, resilient_parsing=True)
    values, rest, _ = collecting.make_parser(context).parse_args(list(words))
    for option in single:
        if len(set(values.get(option.name, ()))) > 1:
            # The values are not shown, since one may be a token.
            raise InputError(
                "repeated-flag",
                f"`{name}` takes one value for {' or '.join([*option.opts, *option.secondary_opts])}, and got several.",
                "Give it once, or run the command once for each value.",
            )
    if isinstance(command, TyperGroup) and rest and rest[0] in command.commands:
        _refuse_repeats(command.commands[rest[0]], rest[1:], f"{name} {rest[0]}")
