"""Recording the files that trials read, and holding a launch to one version of each."""

import json
from collections.abc import Callable

from sweeps.digests import ABSENT, IMPORTED
from sweeps.errors import SweepError
from sweeps.messages import Files
from sweeps.record.folder import Recorder
from sweeps.record.inputs import Inputs
from sweeps.record.trial import Trial

_MOST_WRITERS = 200


class FileLedger:
    def __init__(self, recorder: Recorder, inputs: Inputs, say: Callable[[str], None]) -> None:
        self._recorder, self._record, self._inputs, self._say = recorder, recorder.record, inputs, say
        self._known = inputs.versions_for(self._record.members.values())
        self._out_of_sight: set[str] = set()
        self._large: dict[tuple[str, str], str] = {}
        self._has_offered = False
        self._numbers = {json.dumps(each): number for number, each in enumerate(self._record.file_sets)}

    @property
    def writers(self) -> dict[str, str]:
        """A job carries only the latest. The hosts of one node also share a whole ledger for the launch."""
        return dict(list(self._record.written.items())[-_MOST_WRITERS:])

    def enter(self, trial: Trial, files: Files) -> None:
        record = self._record
        if versions := dict(files.packages.items() - record.launches[-1].packages.items()):
            self._recorder.write("packages", versions=dict(sorted(versions.items())))
        written = [name for name in files.written if name not in record.written]
        read = {
            name: files.read[name] for name in sorted(files.read) if not (record.is_output(name) or name in written)
        }
        self._offer_sharing(trial, files.large)
        self._note_out_of_sight([name for name, digest in read.items() if digest != ABSENT and name not in self._known])
        changed = [name for name, digest in read.items() if self._known.setdefault(name, digest) != digest]
        changed += [
            name for name in files.changed if self._known.get(name, ABSENT) != ABSENT and name not in record.written
        ]
        if changed:
            raise SweepError(
                f"{changed[0].removeprefix(IMPORTED)} changed while the sweep ran, so later trials would not compare "
                "with earlier ones. Nothing is lost. Undo the change and run the same command to go on. If you keep "
                "the change, the trials that read the old file are trained again, unless you give --keep-trials."
            )
        read = {name: digest for name, digest in read.items() if name not in self._out_of_sight}
        if written or any(name not in version for version in trial.versions for name in read):
            number = self._numbers.setdefault(json.dumps(read), len(record.file_sets))
            self._recorder.write(
                "files", trial=trial.id, read=number if number < len(record.file_sets) else read, written=written
            )

    def _offer_sharing(self, trial: Trial, large: dict[str, str]) -> None:
        same = [name for name, mark in large.items() if self._large.setdefault((name, mark), trial.id) != trial.id]
        if same and not self._has_offered:
            self._has_offered = True
            tops = ", ".join(sorted({name.partition("/")[0] for name in same} - {".."}))
            remedy = f"add `share: [{tops}]`" if tops else "give the script an absolute path for it"
            self._say(f"Each trial writes the same {same[0]}. If that is a download or a cache, {remedy}.")

    def _note_out_of_sight(self, names: list[str]) -> None:
        """Recorded, such a file would seem to have changed at every later launch."""
        found = list(filter(self._inputs.is_out_of_sight, names))
        if found and not self._out_of_sight:
            self._say(
                f"Trials read {found[0].removeprefix(IMPORTED)}, which the driver cannot find, so a change to it "
                "between launches goes unseen. Give --fresh after one."
            )
        self._out_of_sight.update(found)
