"""Whether a script has got its parameters: by its parser, by its config file or by `wandb.config`."""

import os
from typing import Any

from sweeps.messages import Job
from sweeps.spec.task.command import Command
from trainables.failures import Failure, TrialEnded


class Arrival:
    def __init__(self, job: Job, command: Command, config: str | None) -> None:
        """`config` is the path of the trial's version."""
        self._command, self._config = command, config
        given = command.flat(job.settings["arguments"].get("train", {}))
        # A `seed` also arrives as the seed of the generators.
        self._missing = [
            name for name in job.own.swept if name in given and name != "seed" and not command.passes(name)
        ]
        self._taken: dict[str, list[str] | None] = {}
        self._unknown: set[str] = set()

    def take(self, notes: list[Any]) -> dict[str, Any]:
        """Gives the facts to record. It raises if a value has arrived as another."""
        for kind, *details in notes:
            if kind == "misread":
                raise TrialEnded(Failure("misread", details[1], origin=details[0]))
            if kind == "parsed":
                self._taken |= {name: words for name, words in details[0].items() if self._taken.get(name) is None}
                self._unknown.update(details[1])
            elif kind == "wandb_config":
                self._missing, self._taken = [], dict.fromkeys(self._unknown) | self._taken
            elif self._missing and self._config and kind in ("read", "opened", "named"):
                self._missing *= os.path.realpath(details[0]) != os.path.realpath(self._config)
        rewritten = {name: words for name, words in self._taken.items() if words is not None}
        unparsed = sorted(self._unknown - self._taken.keys())
        return ({"words": rewritten} if rewritten else {}) | ({"unparsed": unparsed} if self._unknown else {})

    def check(self) -> None:
        """Once the script has given a score."""
        if not self._missing:
            return
        if config := self._command.config:
            problem = f"it gave a score without opening its version of {config.name}. Pass ${{config}} in the command"
        else:
            problem = "its command has no ${args}, and it did not read wandb.config. Add ${args}, or name its `config`"
        raise TrialEnded(Failure("misread", f"the program does not get {', '.join(self._missing)}: {problem}"))
