"""A sweep file's bytes as text, however an editor saved them."""

import json
import re
from pathlib import Path

from sweeps.errors import InputError
from trainables.config.fields import suggestion

LARGEST_FILE = 128 * 1024

_COMMENT = re.compile(r"(^|\s)#.*")
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
_MISPLACED = (
    (re.compile(r"^\s*(```|~~~)"), "this is a Markdown fence. Delete the line"),
    (re.compile(r"^ *\t\s*\S"), "a tab indents this line. Indent with spaces"),
    (
        # A joiner belongs inside an emoji, or a word of a script that needs it.
        re.compile("[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]|(?<![^ -~])[\u200c\u200d]"),
        "this line has an invisible or non-breaking space. Retype it",
    ),
    (
        re.compile("(^|[\\[{,:]|^\\s*-)\\s*[\u2018\u201c\u201e]"),  # where they would open a key or a value
        "this line has typographic quotes. Use plain ones, or none",
    ),
    (
        re.compile("^\\s*[\u2013\u2014]|[\\s\\[,\\d][eE]?[\u2013\u2014]\\d"),
        "this line has a long dash. Use a plain hyphen",
    ),
    (
        re.compile("[\uff0c\uff1a]"),
        "this line has a full-width comma or colon. Use a plain one, or put the text in quotes",
    ),
)


def read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        beside = [each.name for each in path.parent.glob("*.y*ml")]
        raise InputError(
            f"{path}: there is no such file. {suggestion(path.name, beside) if beside else 'Check the path.'}"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Name a sweep file.") from None
    if len(data) > LARGEST_FILE:
        raise InputError(f"{path}: a sweep file may have at most {LARGEST_FILE // 1024} KiB. Is this the right file?")
    lines = re.split(r"\r\r\n|\r\n|\r|\n", _decode(data, path).lstrip("\ufeff").rstrip("\x1a"))
    prose = False
    for number, line in enumerate(lines, 1):
        code = _COMMENT.sub("", _QUOTED.sub(lambda quoted: "\ufffd" if "\ufffd" in quoted[0] else "''", line))
        if "\ufffd" in code:
            raise InputError(f"{path}:{number}: this line is not valid UTF-8. Save the file as UTF-8.")
        prose = line.startswith("description:") or (prose and line[:1] in " \t")  # free text, which nothing reads
        for pattern, message in _MISPLACED[:2] if prose else _MISPLACED:
            if pattern.search(code):
                raise InputError(f"{path}:{number}: {message}.")
    # YAML takes no tab between tokens, where people align values and comments with them.
    return "\n".join(re.sub(rf"({_QUOTED.pattern})|\t", lambda found: found[1] or " ", line) for line in lines)


def _decode(data: bytes, path: Path) -> str:
    """Bytes that are not UTF-8 become U+FFFD: harmless in a comment, and refused anywhere else."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file. Save the sweep file as UTF-8.")
    return text
