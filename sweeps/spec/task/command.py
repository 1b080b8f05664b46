"""`program` and `command`, with the macros of Weights & Biases' agent."""

import difflib
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweeps.spec.reading.document import Document, Location
from sweeps.spec.schema import SweepFile
from sweeps.spec.space.search_space import Space
from sweeps.spec.task.config_file import BadPath, ConfigFile
from sweeps.spec.task.spellings import Spellings, read_spellings
from sweeps.spec.task.yaml_text import flow
from trainables.config.fields import suggestion

DEFAULT = ("${env}", "${interpreter}", "${program}", "${args}")
_FLAG_PREFIXES = {"args": "--", "args_no_hyphens": "", "args_append_hydra": "+", "args_override_hydra": "++"}
_LISTS = (*_FLAG_PREFIXES, "args_no_equals", "args_no_boolean_flags")
_FLAGS = ("args", "args_no_equals", "args_no_boolean_flags")
_MISSPELT = (*_LISTS, "env", "interpreter", "program", "args_json", "args_json_file", "trial_dir", "seed")
_KNOWN = (*_MISSPELT, "port", "checkpoint", "config")  # `${checkpoint_dir}` and `${ports}` are likely the program's own
_MACRO = re.compile(r"\$\{([^{}]*)\}")
LAUNCHERS = (
    "torchrun",
    "accelerate",
    "accelerate.commands.launch",
    "deepspeed",
    "torch.distributed.run",
    "torch.distributed.launch",
)
ENV = "/usr/bin/env"


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    program: str | None
    resume_words: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    """The name and the value of each `${envvar:NAME}`."""
    config: ConfigFile | None = None
    blocks: tuple[str, ...] = ()
    """The names under which parameters are nested."""
    spellings: Spellings = field(default_factory=dict)

    @classmethod
    def of(cls, file: SweepFile, space: Space, config: ConfigFile | None, spellings: Spellings) -> "Command":
        """With its macros unchecked, and `${envvar:NAME}` still in place."""
        words = tuple(file.command or (DEFAULT[:-1] if file.config else DEFAULT))
        program = file.program and os.path.expanduser(file.program.replace("\\", "/"))
        paths = (each.path for each in space.parameters.values())
        blocks = tuple({".".join(path[:end]) for path in paths for end in range(1, len(path))})
        return cls(words, program, tuple(file.resume.args if file.resume else ()), (), config, blocks, spellings)

    @property
    def launcher(self) -> str | None:
        first = os.path.basename(_first_word(self.words))
        return next((word for word in (first, *self.words) if word in LAUNCHERS), None)

    def uses(self, macro: str) -> bool:
        return any(f"${{{macro}}}" in word for word in self.words)

    def flat(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """With dotted names in place of nested parameters."""
        found: dict[str, Any] = {}
        for key, value in values.items():
            name = prefix + key
            found |= self.flat(value, f"{name}.") if name in self.blocks and isinstance(value, dict) else {name: value}
        return found

    def texts(self, values: Mapping[str, Any]) -> dict[str, str]:
        """Of the values that were typed otherwise than Python prints them."""
        typed = {name: self.spellings.get(name, {}).get(json.dumps(each)) for name, each in self.flat(values).items()}
        return {name: text for name, text in typed.items() if text}

    def passes(self, name: str) -> bool:
        """Whether a parameter stands on the command line, or in a file that does."""
        own = (f"param:{name}", *["config"] * bool(self.config))
        return any(map(self.uses, (*_LISTS, "args_json", "args_json_file", *own)))

    def is_in_config(self, name: str) -> bool:
        """One that has a macro of its own need not be."""
        try:
            return bool(self.config and [self.config.present(name)])
        except BadPath:
            if self.uses(f"param:{name}") or name == "seed":
                return False
            raise

    def config_text(self, values: Mapping[str, Any], seed: int) -> str:
        """A trial's version of the config."""
        assert self.config
        paths = {name: value for name, value in self.flat(values).items() if self.is_in_config(name)}
        seeded = {name: seed if value == "${seed}" else value for name, value in paths.items()}
        return self.config.with_values(seeded, self.texts(values))

    def words_of(self, macro: str, values: Mapping[str, Any]) -> dict[str, list[str]]:
        """What a macro such as `${args}` writes for each parameter."""
        given = values if macro in _FLAGS else self.flat(values)
        return {name: _written(macro, name, value) for name, value in given.items() if not self.uses(f"param:{name}")}

    def given(self, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Each parameter's words and meaning, for the hooks on the script's parser."""
        texts, flat = self.texts(values), {**values, **self.flat(values)}
        return [
            {"name": name, "value": flat[name], "text": texts.get(name), "words": words, "is_flag": macro in _FLAGS}
            for macro in filter(self.uses, _LISTS)
            for name, words in self.words_of(macro, values).items()
        ]

    def line(
        self,
        values: Mapping[str, Any],
        seed: int,
        trial_dir: str,
        json_file: str,
        port: object = "PORT",
        checkpoint: str | None = None,
        config: str | None = None,
        rewritten: Mapping[str, list[str]] = {},
    ) -> list[str]:
        """A value is put in once and never looked at again. `rewritten` are the words that a parser took."""
        own = {f"param:{name}": value for name, value in (self.flat(values) | self.texts(values)).items()}
        words = own | {"env": ENV, "interpreter": sys.executable, "program": self.program, "seed": seed, "port": port}
        words |= {"args_json": flow(dict(values)), "args_json_file": json_file, "trial_dir": trial_dir}
        words |= {"checkpoint": checkpoint} | ({"config": config or self.config.name} if self.config else {})
        line = []
        for word in self.words + self.resume_words * (checkpoint is not None):
            if (whole := _MACRO.fullmatch(word)) and whole[1] in _LISTS:
                line += [
                    each for name, own in self.words_of(whole[1], values).items() for each in rewritten.get(name, own)
                ]
            elif all(name in words for name in _MACRO.findall(word) if name.startswith("param:")):
                line.append(_MACRO.sub(lambda found: str(words.get(found[1], found[0])), word))
            elif line and line[-1].startswith("-") and "=" not in line[-1] and whole:
                line.pop()  # the flag of a parameter that does not apply
        return line


def _written(macro: str, name: str, value: Any) -> list[str]:
    if macro == "args_no_equals":
        return [f"--{name}", str(value)]
    if macro == "args_no_boolean_flags" and isinstance(value, bool):
        return [f"--{name}"] * value
    return [f"{_FLAG_PREFIXES.get(macro, '--')}{name}={value}"]


def read_command(document: Document, file: SweepFile, workdir: Path, space: Space) -> Command:
    try:
        config = ConfigFile.read(os.path.expanduser(file.config.replace("\\", "/")), workdir) if file.config else None
    except BadPath as problem:
        raise document.error(("config",), str(problem)) from None
    command = Command.of(file, space, config, read_spellings(document, space.parameters.values()))
    names = [*space.parameters, *file.average_over]
    variables = re.findall(r"\$\{envvar:(\w+)\}", " ".join(command.words + command.resume_words))
    words = tuple(_checked(document, ("command", at), word, names) for at, word in enumerate(command.words))
    command = replace(
        command,
        words=words,
        resume_words=tuple(
            _checked(document, ("resume", "args", at), word, names) for at, word in enumerate(command.resume_words)
        ),
        variables=tuple((name, os.environ[name]) for name in variables),
    )
    if "${config}" in words and not config:
        raise document.error(("command",), "it uses ${config}, and the file has no `config`. Add that key")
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


def _checked(document: Document, at: Location, word: str, parameters: list[str]) -> str:
    def check(found: re.Match[str]) -> str:
        name, whole = found[1], found[0] == word
        if variable := re.fullmatch(r"envvar:(\w+)", name):
            if variable[1] not in os.environ:
                raise document.error(at, f"the variable {variable[1]} is not set. Export it")
            return os.environ[variable[1]]
        if name in _LISTS and not whole:
            raise document.error(at, f"{found[0]} is several words. Make it an item of its own")
        if name.startswith("param:"):
            if name[6:] not in parameters:
                raise document.error(at, f"{found[0]} names no parameter. {suggestion(name[6:], parameters)}")
        elif name not in _KNOWN and name in parameters:
            raise document.error(at, f"{found[0]} is not a macro. For that parameter's value, write ${{param:{name}}}")
        # Inside a word, a name unlike any of ours is the program's own, such as one of Hydra's.
        elif name not in _KNOWN and (
            whole or difflib.get_close_matches(name.partition(":")[0], [*_MISSPELT, "param"], cutoff=0.85)
        ):
            raise document.error(at, f"{found[0]} is not a macro. {suggestion(name, [*_KNOWN, 'param:NAME'])}")
        return found[0]

    return _MACRO.sub(check, word)
