"""Refuses an option that is given twice, as click would keep the last value without a word."""

from copy import copy

import click


def refuse_repeats(
    command: click.Command, name: str, args: list[str], parent: click.Context
) -> None:
    """Checks a command and its subcommands. The error omits the values, which may be secrets."""
    collecting = copy(command)
    collecting.params = list(map(copy, command.params))
    options = [each for each in collecting.params if isinstance(each, click.Option)]
    single = [each for each in options if not (each.multiple or each.is_flag)]
    for option in single:
        option.multiple = True
    # This parse ignores other mistakes, as click's real parse explains them better.
    context = click.Context(command, parent, name, resilient_parsing=True)
    values, rest, _ = collecting.make_parser(context).parse_args(list(args))
    for option in single:
        given = values.get(str(option.name))
        if isinstance(given, list) and len(set(given)) > 1:
            flag = max(option.opts, key=len)
            message = f"{flag} takes one value, and was given {len(set(given))}. Keep one of them."
            raise click.UsageError(message, context)
    if isinstance(command, click.Group) and rest and (inner := command.commands.get(rest[0])):
        refuse_repeats(inner, rest[0], rest[1:], context)
