"""Spoils good input: texts at seeded random places, and JSON at every place."""

import json
import random

# It would set a terminal's title, clear it, forge a line, reverse text and run a command.
HOSTILE = "EVIL\x1b]0;x\x07\x9b2J\r\nforged\u202e '\"$(touch ran)`touch ran`"

PIECES = (
    *("", " ", "\n", "\r", "\t", "\0", "\x1b[2J", "\xa0", "\ufeff", "é", "²", "\u0663"),
    *"\"'\\[]{}=,;:./-~%#$?@",
    *("0", "-1", "1e999", "nan", "inf", "off", "->", "://", "..", "\\u0000"),
    *("9" * 400, "9" * 5000, "[" * 2000, "{a=" * 2000),
)
ODD_VALUES = (
    *(None, True, 0, -1, 0.5, 1e12, 1e308, 2**63, 10**400),
    *("", HOSTILE, "\0", "x" * 501, [], [[]], [HOSTILE], {}, {"x": None}),
)
_LEFT_OUT = object()


def spoilt_texts(text, count, seed=0):
    chance = random.Random(seed)
    for _ in range(count):
        spoilt = text
        for _ in range(chance.choice((1, 1, 2, 3))):
            at, cut = chance.randint(0, len(spoilt)), chance.choice((0, 0, 1, 2, 9))
            spoilt = spoilt[:at] + chance.choice(PIECES) + spoilt[at + cut :]
        yield spoilt


def spoilt_values(value):
    """With each of its parts in turn replaced by each odd value, or left out."""
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        for part in (_LEFT_OUT, *ODD_VALUES, *spoilt_values(value[key])):
            spoilt = value.copy()
            spoilt[key] = part
            if part is _LEFT_OUT:
                del spoilt[key]
            yield spoilt


def spoilt_json(value, count=200):
    """Well-formed lines with wrong values, and then lines that are broken as JSON or as UTF-8."""
    line = json.dumps(value)
    yield from (json.dumps(each).encode() for each in spoilt_values(value))
    yield from (each.encode() for each in spoilt_texts(line, count))
    yield from (line[:at].encode() + b"\xff" + line[at:].encode() for at in range(0, len(line), 7))
    yield line.replace("{", '{"deep": ' + "[" * 20_000 + "]" * 20_000 + ", ", 1).encode()


def outcomes(read, inputs, refusal):
    """What `read` makes of those that it accepts. Any error but `refusal` fails, with its input."""
    accepted, refused = [], 0
    for each in inputs:
        try:
            accepted.append(read(each))
        except refusal as error:
            assert len(str(error)) > 10, f"{error!r} for {each!r:.300}"
            refused += 1
        except Exception as error:
            error.add_note(f"on {each!r:.600}")
            raise
    assert accepted and (refused or not refusal), "the inputs must reach both outcomes"
    return accepted
