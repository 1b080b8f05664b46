"""From the command that was typed to `program`, `command`, and the keys that go with them."""

import os
import re
from pathlib import Path
from typing import Any

from sweeps.init.settings import Settings, named
from sweeps.init.survey import Survey, is_this_python
from sweeps.init.writing import Entry

_OUTPUT = (
    "(output|out|save|log|logging|run|work|results?|checkpoint|ckpt|model|default_root)_?dir|output|out|output_path"
)
_RESUME = "resume(_from|_path|_checkpoint|_from_checkpoint)?"
SEED = "(random_|manual_)?seed(_everything)?"
_MACROS = {"hydra": ["${args_no_hyphens}"], "words": ["${args_no_hyphens}"], "wandb": [], "config": []}


def program_entries(survey: Survey, settings: Settings, swept: list[str]) -> list[Entry]:
    options, style = settings.on_line if settings.config else settings.options, settings.style
    output = None if style in ("wandb", "words") else _output_option(survey, options)
    seeds = [name for name in named(options, SEED) if style != "wandb" and type(options[name]) in (int, type(None))]
    seeds += [name for name in named(options, "seed_everything") if options[name] is True]
    ours = ({output: _in_trial_dir(options[output])} if output else {}) | dict.fromkeys(seeds[:1], "${seed}")
    words, workers = _without_torchrun(survey.mask(_without(survey, [*swept * (not settings.config), *ours])))
    if style == "hydra":
        ours = {
            name: f"'{value}'" if "dir" in value else value
            for name, value in (ours | {"hydra.run.dir": "${trial_dir}"}).items()
        }
        words = [word for word in words if not word.startswith("hydra.run.dir=")]
    words += [f"{'' if style in ('hydra', 'words') else '--'}{name}={value}" for name, value in ours.items()]
    words += _MACROS.get(style, ["${args}"])
    script = next((word for word in words if word.endswith(".py") and os.path.isfile(word)), None)
    words = [_with_macros(word, script, settings.config) for word in words]
    words = ["${env}", *words] if re.match(r"\w+=", words[0]) else words
    moved = f", with {output} pointed at the trial's own folder" * bool(output)
    unset = [name for name in survey.secrets if name not in os.environ]
    comment = f"Your command{moved}." + " Each trial's values go at its end." * bool(_MACROS.get(style, True))
    entries = [Entry("program", script, "The script.")] * bool(script)
    entries.append(
        Entry("command", words, comment + f" Export {', '.join(unset)} first." * bool(unset), bool(output or unset))
    )
    if settings.config:
        entries.append(Entry("config", settings.config, "Each trial gets its own version of this file.", True))
    if workers > 1:
        entries.append(Entry("resources", {"workers": workers}, "The ranks of each trial."))
    if seeds and type(present := options[seeds[0]]) is int and present > 0:
        entries.append(Entry("seed", present, "Your present seed."))
    return entries + _resume(survey, options, style, options[output] if output else None)


def _with_macros(word: str, script: str | None, config: str | None) -> str:
    flag, equals, path = word.rpartition("=")
    if config and os.path.abspath(path) == os.path.abspath(config):
        return f"{flag}{equals}${{config}}"
    return "${program}" if word == script else "${interpreter}" if is_this_python(word) else word


def _output_option(survey: Survey, options: dict[str, Any]) -> str | None:
    outputs = [name for name in named(options, _OUTPUT) if type(options[name]) in (str, type(None))]
    used = (
        name for name in outputs if options[name] and any(_is_under(path, options[name]) for path in survey.written)
    )
    return next(used, next((name for name in outputs if "out" in name), None))


def _resume(survey: Survey, options: dict[str, Any], style: str, output: str | None) -> list[Entry]:
    """A wrong guess costs only time, since a resumed script is checked."""
    takers = [name for name in named(options, _RESUME) if options[name] in ("", None)]
    if survey.uses_trainer or not (takers and survey.saved) or style == "wandb":
        return []
    likely = max(
        survey.saved,
        key=lambda path: (
            bool(re.search("last|latest", path)),
            bool(re.search("checkpoint|ckpt", os.path.basename(path))),
            "best" not in path,
        ),
    )
    likely = likely if likely in survey.written else next((path for path in survey.written if "last" in path), likely)
    pattern = re.sub(
        r"\d[\d_-]*", "*", os.path.relpath(likely, output) if output and _is_under(likely, output) else likely
    )
    if pattern.startswith(".."):
        return []
    block = {
        "checkpoint": pattern,
        "args": [f"{'' if style in ('hydra', 'words') else '--'}{takers[0]}=${{checkpoint}}"],
    }
    return [Entry("resume", block, f"Trials pause and go on by {takers[0]}, from {pattern}.", is_guess=True)]


def _without_torchrun(words: list[str]) -> tuple[list[str], int]:
    """With the number of its ranks. A launcher that only counts them goes, since a script alone starts sooner."""
    names = [os.path.basename(word) for word in words]
    at = next((at for at, name in enumerate(names) if name in ("torchrun", "torch.distributed.run")), None)
    if "accelerate" in names and "launch" in names:
        return words, _accelerates_ranks(" ".join(words))
    script = next((index for index, word in enumerate(words) if index > (at or 0) and word.endswith(".py")), None)
    if at is None or script is None:
        return words, 1
    own = " ".join(words[at + 1 : script])
    known = r"--standalone|--nnodes[= ]1\b|--master[_-]port[= ]\d+|--nproc[_-]per[_-]node[= ](\d+)"
    ranks = max(map(int, filter(None, ["1", *re.findall(known, own)])))
    if re.sub(known, "", own).strip():
        return words, ranks
    return [*(word for word in words[:at] if re.match(r"\w+=", word)), "python", *words[script:]], ranks


def _accelerates_ranks(line: str) -> int:
    named = re.search(r"--config[_-]file[= ](\S+)", line)
    home = os.environ.get("HF_HOME", "~/.cache/huggingface")
    config = Path(named[1] if named else f"{home}/accelerate/default_config.yaml").expanduser()
    texts = line, config.read_text(errors="replace") if config.is_file() else ""
    found = (re.search(r'num[_-]processes"?[=: ]+(\d+)', text) for text in texts)
    return next((int(each[1]) for each in found if each), 1)


def _in_trial_dir(output: str | None) -> str:
    """An output may be a folder, or a file such as model.pt."""
    is_file = output and not os.path.isdir(output) and (os.path.isfile(output) or re.search(r"\.[a-z]\w*$", output))
    return f"${{trial_dir}}/{os.path.basename(output)}" if output and is_file else "${trial_dir}"


def _is_under(path: str, folder: str) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))


def _without(survey: Survey, names: list[str]) -> list[str]:
    """The command without the words that set these options."""
    flags = {flag for name in names for flag in survey.aliases.get(name, [f"--{name}", name, f"++{name}"])}
    flags |= {f"--{flag[2:].replace(*swap)}" for flag in flags if flag.startswith("--") for swap in ("-_", "_-")}
    words, kept = iter(survey.command), []
    for word in words:
        if word in flags and word.startswith("-"):
            next(words, None)
        elif "=" not in word or word.partition("=")[0] not in flags:
            kept.append(word)
    return kept
