"""Makes a job's log safe to show, and leaves its progress bars working."""

import re

# An escape sequence ends with its line at the latest, so an unfinished one cannot hide the log.
_CONTROL = r"(?:\x1b\[|\x9b)[ -?]*"
_STRING = r"(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x9c\r\n]*"
_SHORT = r"\x1b[ -/]*"
STYLE = re.compile(r"\x1b\[(?:[0-9;:]{0,60}m|[012]?K)")  # This matches a colour or an erase-line.
_UNSAFE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_SEQUENCE = re.compile(
    rf"(?={_UNSAFE})(?:(?P<unfinished>(?:{_CONTROL}|{_STRING}|{_SHORT})\Z)"
    rf"|(?P<style>{STYLE.pattern})|{_CONTROL}[@-~]?|{_STRING}|{_SHORT}[0-~]?|.)"
)
_LONGEST_HELD = 100  # An unfinished sequence is held up to this length, which exceeds any STYLE.


class LogCleaner:
    """Keeps newlines, tabs and carriage returns; with `keeps_styles`, colours and erase-line too.

    The result is the same wherever the log is cut into pieces.
    """

    def __init__(self, keeps_styles: bool) -> None:
        self._keeps_styles = keeps_styles
        self._held = ""

    def clean(self, piece: str) -> str:
        text, self._held = self._held + piece, ""
        return _SEQUENCE.sub(self._replace, text)

    def _replace(self, found: re.Match[str]) -> str:
        if found["unfinished"]:
            self._held = found[0][:_LONGEST_HELD]
        return found[0] if found["style"] and self._keeps_styles else ""
