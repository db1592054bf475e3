"""Writes the generated parts of the docs: `python -m tests.cli.reference`."""

import inspect
import re
from pathlib import Path

import click

from gpud.cli.main import HEADINGS, gpud, index
from gpud.cli.options import filter_flags
from gpud.settings.text import example_settings

DOCS = Path(__file__).parents[2] / "docs"
MARK = "<!-- The rest of this page is written by `make docs`. -->\n"

FILTERS = {each.opts[0]: each.help for each in filter_flags(click.Command("")).params}
_SETTING = re.compile(r'(?:# *)?(\w+) = ("[^"]*"|\[[^]]*\]|\S+) *(?:# )?(.*)')
_TABLE = re.compile(r"(?:# )?(\[[a-z_.]+\])")
_SETTINGS_HEAD = "| Setting | Default | Notes |\n|---|---|---|"


def command_reference():
    parts, first_names = [], {}
    for heading in HEADINGS:
        parts.append(f"## Reference: {heading.lower()}")
        for entry in (each for each in index().values() if each.heading == heading):
            name, place = entry.name, (entry.module, entry.function)
            if first_names.setdefault(place, name) == name:
                parts += _describe(gpud.commands[name], f"gpud {name}")
            else:
                parts += [f"### gpud {name}", f"The same as `gpud {first_names[place]}`."]
    return parts


def _describe(command, path):
    context = click.Context(command, info_name=path)
    prose, _, example = inspect.cleandoc(command.help).partition("Example: ")
    usage = " ".join([path, *command.collect_usage_pieces(context)])
    yield f"### {path}"
    for paragraph in prose.strip().split("\n\n"):
        is_verbatim = paragraph.startswith("\b")
        yield f"```{paragraph[1:]}\n```" if is_verbatim else _plain(" ".join(paragraph.split()))
    yield f"```\nUsage:   {usage}\nExample: {example.strip()}\n```"

    options = [
        each for each in command.params if isinstance(each, click.Option) and not each.hidden
    ]
    own = {each.opts[0]: each for each in options}
    shared = []
    if all(flag in own and own[flag].help == text for flag, text in FILTERS.items()):
        own = {flag: option for flag, option in own.items() if flag not in FILTERS}
        shared.append("the [filters](#choosing-an-offer)")
    shared += [f"`{flag}`" for flag in ("--yes", "--json") if own.pop(flag, None)]
    if own:
        records = (option.get_help_record(context) for option in own.values())
        rows = (_row(f"`{flags}`", _plain(text)) for flags, text in records)
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])
    if shared:
        yield f"{'It also takes' if own else 'It takes'} {', '.join(shared)}."
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _describe(inner, f"{path} {name}")


def settings_reference():
    """config.toml is a run of blocks, each of remarks, a table's header and settings."""
    _, *blocks = example_settings().strip().split("\n\n")
    parts, top = [], []
    for block in blocks:
        lines = block.splitlines()
        remarks = _remarks(lines)
        if "For example:" in remarks:
            example = [line.removeprefix("#   ") for line in lines if line.startswith("#   ")]
            title = re.match(r"\[\w+", example[0])[0] + ".NAME]"
            parts += [f"## `{title}`", remarks, "\n".join(["```toml", *example, "```"])]
        elif header := next(filter(None, map(_TABLE.fullmatch, lines)), None):
            parts += [f"## `{header[1]}`", *filter(None, [remarks]), _settings_table(lines)]
        elif "Each table also takes:" in remarks:
            parts.append("## Every cloud's table")
            for part in re.split(r"\n(?=# \S)", block):
                if settings := part.splitlines()[1:]:
                    parts += [_remarks(part.splitlines()), _settings_table(settings)]
                else:
                    parts.append(_remarks([part]))
        else:
            top.append(_setting_row(lines[-1], remarks))
    return ["## Above the first table", "\n".join([_SETTINGS_HEAD, *top]), *parts]


def _remarks(lines):
    remarks = (
        line[2:]
        for line in lines
        if re.match(r"# \S", line) and not (_SETTING.fullmatch(line) or _TABLE.fullmatch(line))
    )
    return _plain(" ".join(remarks))


def _settings_table(lines):
    return "\n".join([_SETTINGS_HEAD, *map(_setting_row, filter(_SETTING.fullmatch, lines))])


def _setting_row(line, remarks=""):
    name, default, comment = _SETTING.fullmatch(line).groups()
    is_an_example = remarks and line.startswith("#")
    return _row(f"`{name}`", "none" if is_an_example else f"`{default}`", remarks + _plain(comment))


def _row(*cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _plain(text):
    """Markdown would take these for tags and emphasis."""
    return re.sub(r"(`[^`]*`)|([<*])", lambda found: found[1] or f"\\{found[2]}", text)


PAGES = {"commands.md": command_reference, "settings.md": settings_reference}


def fresh_page(name):
    prose, _ = (DOCS / name).read_text(encoding="utf-8").split(MARK)
    return prose + MARK + "\n" + "\n\n".join(PAGES[name]()) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(fresh_page(name), encoding="utf-8")
