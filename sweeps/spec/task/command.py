"""`program` and `command`, with the macros of Weights & Biases' agent."""

import difflib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps.spec.reading.document import Document, Location
from sweeps.spec.schema import SweepFile
from trainables.config.fields import suggestion

DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
_FLAG_PREFIXES = {"args": "--", "args_no_hyphens": "", "args_append_hydra": "+", "args_override_hydra": "++"}
_LISTS = (*_FLAG_PREFIXES, "args_no_equals", "args_no_boolean_flags")
_WORDS = ("env", "interpreter", "program", "args_json", "args_json_file", "trial_dir", "seed", "port", "checkpoint")
_MISSPELT = (*_LISTS, *_WORDS[:-2])  # `${checkpoint_dir}` and `${ports}` are more likely the program's own
_MACRO = re.compile(r"\$\{([^{}]*)\}")
LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "torch.distributed.run", "torch.distributed.launch")
ENV = "/usr/bin/env"


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    program: str | None
    resume_words: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    """The name and the value of each `${envvar:NAME}`."""

    @property
    def launcher(self) -> str | None:
        first = os.path.basename(_first_word(self.words))
        return next((word for word in (first, *self.words) if word in LAUNCHERS), None)

    def uses(self, macro: str) -> bool:
        return any(f"${{{macro}}}" in word for word in self.words)

    @property
    def passes_parameters(self) -> bool:
        """If not, they reach the script through `wandb.config` alone."""
        return any(map(self.uses, (*_LISTS, "args_json", "args_json_file")))

    def line(
        self,
        values: Mapping[str, Any],
        seed: int,
        trial_dir: str,
        json_file: str,
        port: object = "PORT",
        checkpoint: str | None = None,
    ) -> list[str]:
        """A value is put in once and never looked at again, so it arrives as it is."""
        lists = {
            macro: [f"{prefix}{name}={value}" for name, value in values.items()]
            for macro, prefix in _FLAG_PREFIXES.items()
        }
        lists["args_no_equals"] = [word for name, value in values.items() for word in (f"--{name}", str(value))]
        lists["args_no_boolean_flags"] = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in values.items()
            if value is not False
        ]
        given = (ENV, sys.executable, self.program, json.dumps(values), json_file, trial_dir, seed, port, checkpoint)
        words, line = dict(zip(_WORDS, map(str, given), strict=True)), []
        for word in self.words + self.resume_words * (checkpoint is not None):
            if (whole := _MACRO.fullmatch(word)) and whole[1] in lists:
                line += lists[whole[1]]
            else:
                line.append(_MACRO.sub(lambda found: words.get(found[1], found[0]), word))
        return line


def read_command(document: Document, file: SweepFile, workdir: Path) -> Command:
    words = tuple(_checked(document, ("command", index), word) for index, word in enumerate(file.command or DEFAULT))
    given = enumerate(file.resume.args if file.resume else ())
    resume_words = tuple(_checked(document, ("resume", "args", index), word) for index, word in given)
    names = re.findall(
        r"\$\{envvar:(\w+)\}", " ".join([*(file.command or ()), *(file.resume.args if file.resume else ())])
    )
    program = file.program and os.path.expanduser(file.program.replace("\\", "/"))
    command = Command(words, program, resume_words, tuple((name, os.environ[name]) for name in names))
    if command.uses("checkpoint"):
        raise document.error(("command",), "a new trial has no ${checkpoint}. Move that word to resume.args")
    if command.uses("program") and command.program is None:
        raise document.error(("command",), "it uses ${program}, and the file has no `program`. Add that key")
    if command.program and "${program}" in words and "-m" not in words[: words.index("${program}")]:
        path = workdir / command.program
        if not (path.exists() or (_first_word(words) == "${program}" and shutil.which(command.program))):
            beside = [each.name for each in path.parent.glob("*.py")]
            hint = suggestion(path.name, beside) if beside else f"A relative path starts at {workdir}."
            raise document.error(("program",), f"there is no file {os.path.abspath(path)}. {hint}")
    first = _first_word(words).replace("${program}", command.program or "")
    if "${" not in first and not shutil.which(str(workdir / first) if "/" in first else first):
        remedy = "Check its path, and that it is executable" if "/" in first else "Install it, or give its path"
        raise document.error(("command",), f"there is no command {shlex.quote(first)} to run. {remedy}")
    if (script := _script_in(words)) and not (workdir / os.path.expanduser(script)).exists():
        hint = suggestion(script, beside) if (beside := [path.name for path in workdir.glob("*.py")]) else ""
        raise document.error(
            ("command", words.index(script)), f"there is no file {script} in {workdir}. {hint or 'Check its path'}"
        )
    return command


def _script_in(words: tuple[str, ...]) -> str | None:
    """The file that an interpreter or a launcher is told to run."""
    first = os.path.basename(_first_word(words))
    if not re.fullmatch(r"\$\{interpreter\}|python[\d.]*|torchrun|accelerate|deepspeed|(ba)?sh", first):
        return None
    for word in words:
        if word in ("-c", "-m", "${program}"):
            break
        if re.fullmatch(r"[^-$=][^$=]*\.(py|sh)", word):
            return word
    return None


def _first_word(words: tuple[str, ...]) -> str:
    return next((word for word in words if word != "${env}" and not re.match(r"\w+=|-", word)), "")


def _checked(document: Document, at: Location, word: str) -> str:
    def check(found: re.Match[str]) -> str:
        name, whole = found[1], found[0] == word
        if variable := re.fullmatch(r"envvar:(\w+)", name):
            if variable[1] not in os.environ:
                raise document.error(at, f"the variable {variable[1]} is not set. Export it")
            return os.environ[variable[1]]
        if name in _LISTS and not whole:
            raise document.error(at, f"{found[0]} is several words. Make it an item of its own")
        # Inside a word, a name unlike any of ours is the program's own, such as one of Hydra's.
        known = (*_LISTS, *_WORDS)
        if name not in known and (whole or difflib.get_close_matches(name, _MISSPELT, cutoff=0.85)):
            raise document.error(at, f"{found[0]} is not a macro. {suggestion(name, known)}")
        return found[0]

    return _MACRO.sub(check, word)
