"""Turns --exclude, --include and ignore files into rules. All use .gitignore's patterns."""

import re
from collections.abc import Sequence

from gpud.errors import UsageError

Rule = tuple[str, bool]
_EVERYTHING = "."
_SLASH_AFTER_MATCH = "(?P<ps_d>/)"


def flag_rules(flags: Sequence[Rule]) -> list[Rule]:
    """Takes the patterns in the order typed, each with True if it is an --include."""
    rules = []
    for pattern, keeps in flags:
        literal = f"\\{pattern}" if pattern.startswith(("#", "!")) else pattern
        expression = _expression(literal.removeprefix(".") if literal[:2] == "./" else literal)
        if expression is None:
            raise UsageError(f"{pattern!r} is not a pattern. Write it as in a .gitignore file.")
        rules.append((expression, keeps))
    nothing = (_EVERYTHING, False)
    # Excluding everything comes first, so that rsync's order of flags works as the aws cli's does.
    if rules and (rules[0][1] or nothing in rules):
        return [nothing, *(rule for rule in rules if rule != nothing)]
    return rules


def ignore_rules(text: str) -> list[Rule]:
    rules = []
    for line in text.splitlines():
        # pathspec takes a/**/ for a/, where git means every folder below a.
        if expression := _expression(re.sub(r"/\*\*/ *$", "/**/*/", line)):
            # The rule must match only the name itself, as its folders are checked separately.
            own = expression.replace(_SLASH_AFTER_MATCH, "/$")
            rules.append((f"{own}." if own.endswith("/") else own, line.startswith("!")))
    return rules


def _expression(pattern: str) -> str | None:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        expression: str | None = GitIgnoreSpecPattern.pattern_to_regex(pattern)[0]
        re.compile(expression or "")
    except (ValueError, re.error):
        return None  # git also skips a line that it cannot parse.
    return expression
