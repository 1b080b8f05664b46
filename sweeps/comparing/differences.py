"""What differed between sweeps: their files, their commits, their data and their packages."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sweeps.comparing import Sweeps
from sweeps.reporting.evidence import Evidence
from sweeps.spec.distributions import Around, Choice, Distribution
from sweeps.wording import value_text
from sweeps.worker.hooks import CONFIG_SUFFIXES

_NOT_COMPARED = ("name", "workdir", "parameters", "command")
_UNSET = "not set"
_MOST_OF_A_KIND = 20


class Difference(NamedTuple):
    what: str
    groups: list[tuple[str, str]]
    """The names of the sweeps that have a value, and that value."""


def differences(sweeps: Sweeps) -> list[Difference]:
    found = []
    for kind in (_settings, _ranges, _surroundings, _code, _data, _packages):
        own = _differing(sweeps, kind)
        more = f"{len(own) - _MOST_OF_A_KIND:,} more of this kind"
        found += own[:_MOST_OF_A_KIND] + [Difference(more, [])] * (len(own) > _MOST_OF_A_KIND)
    return found


def changes_of_data(sweeps: Sweeps) -> list[str]:
    """Those after which a score may mean something else."""
    return [each.what for kind in (_data, _choice_of_data) for each in _differing(sweeps, kind)]


def _differing(sweeps: Sweeps, kind: Callable[[Evidence], dict[str, str] | None]) -> list[Difference]:
    """A sweep that recorded nothing of a kind is left out of it."""
    known = {name: facts for name, evidence in sweeps.items() if (facts := kind(evidence)) is not None}
    found = []
    for what in dict.fromkeys(key for facts in known.values() for key in facts):
        groups = defaultdict(list)
        for name, facts in known.items():
            if what in facts or kind not in (_code, _packages):  # a new import shows in the file that makes it
                groups[facts.get(what, "not read" if kind is _data else _UNSET)].append(name)
        if len(groups) > 1:
            found.append(Difference(what, [(", ".join(names), value) for value, names in groups.items()]))
    return found


def _flat(block: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in block.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _exact(value)


def _exact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _settings(evidence: Evidence) -> dict[str, str]:
    settings = dict(_flat({key: value for key, value in evidence.sweep.items() if key not in _NOT_COMPARED}))
    if "task" in settings:
        settings["task"] = settings["task"].removeprefix(f"{evidence.sweep['workdir']}/")
    return settings | ({"command": shlex.join(evidence.file.command)} if evidence.file.command else {})


def _described(distribution: Distribution) -> str:
    if isinstance(distribution, Choice):
        return ", ".join(map(_exact, distribution.values))
    keys = distribution.to_mapping()
    if not isinstance(distribution, Around) and distribution.bounded:
        scale = " on the log scale" * (distribution.family == "log_uniform")
        steps = f", in steps of {distribution.q:g}" if distribution.q else ""
        return f"{distribution.low:g} to {distribution.high:g}{scale}{steps}"
    return ", ".join(f"{key} {value_text(value)}" for key, value in keys.items())


def _ranges(evidence: Evidence) -> dict[str, str]:
    return {
        f"parameter {name}": _described(each.distribution) + f" when {_exact(each.when)}" * bool(each.when)
        for name, each in evidence.space.parameters.items()
    }


def _surroundings(evidence: Evidence) -> dict[str, str] | None:
    if not (environment := evidence.launch.environment):
        return None
    commit = (environment.get("commit") or "none")[:12] + ", with changes" * (environment.get("clean") is False)
    return {"commit": commit, "Python": environment["python"]}


def _files(evidence: Evidence) -> dict[str, str] | None:
    """The digests of what the trials read, as the latest of them had it."""
    trials = evidence.record.members.values()
    read = {path: digest for trial in trials for each in trial.versions[:1] for path, digest in each.items()}
    files = {path: digest for path, digest in (read | evidence.launch.declared).items() if not path.endswith("/")}
    return {
        path: f"version {digest[:8]}" for path, digest in files.items() if not evidence.record.is_output(path)
    } or None


def _is_code(path: str) -> bool:
    """JSON is as often data as it is a config, and a change of data is the worse one to miss."""
    return path.startswith("<") or path.endswith((".py", ".sh", *(each for each in CONFIG_SUFFIXES if each != ".json")))


def _code(evidence: Evidence) -> dict[str, str] | None:
    return (files := _files(evidence)) and {f"code {path}": text for path, text in files.items() if _is_code(path)}


def _data(evidence: Evidence) -> dict[str, str] | None:
    if not (files := _files(evidence)):
        return None
    return {
        f"data {path}": text for path, text in files.items() if not (_is_code(path) or path == evidence.file.config)
    }


def _choice_of_data(evidence: Evidence) -> dict[str, str] | None:
    """What the best trial of the built-in loop gave to load_data, and how it split off its validation set."""
    if (trial := evidence.standings.winner) is None or not trial.runner.follows_training:
        return None
    given = (trial.defaults or {}).get("load_data", {}) | trial.settings["arguments"].get("load_data", {})
    validation = {key: value for key, value in trial.settings["training"]["validation"].items() if "split" in key}
    return dict(_flat(given, "load_data's ")) | dict(_flat(validation, "validation."))


def _packages(evidence: Evidence) -> dict[str, str] | None:
    versions = {name: version for launch in evidence.record.launches for name, version in launch.packages.items()}
    return {f"package {name}": version for name, version in sorted(versions.items())} or None
