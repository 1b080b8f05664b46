"""Recording the files that trials read, and holding a launch to one version of each."""

import json

from sweeps.digests import Versions
from sweeps.errors import SweepError
from sweeps.messages import Files
from sweeps.record.folder import Recorder
from sweeps.record.trial import Trial


class FileLedger:
    def __init__(self, recorder: Recorder, known: Versions) -> None:
        """`known` are the versions that earlier trials count for."""
        self._recorder, self._record, self._known = recorder, recorder.record, known
        self._numbers = {json.dumps(each): number for number, each in enumerate(self._record.file_sets)}

    def enter(self, trial: Trial, files: Files) -> None:
        record = self._record
        written = [name for name in files.written if name not in record.written]
        read = {
            name: files.read[name] for name in sorted(files.read) if name not in record.written and name not in written
        }
        changed = [name for name, digest in read.items() if self._known.setdefault(name, digest) != digest]
        if changed:
            raise SweepError(
                f"{changed[0]} changed while the sweep ran, so later trials would not compare with earlier ones. "
                "Nothing is lost. Undo the change and run the same command to go on. If you keep the change, the "
                "trials that read the old file are trained again, unless you give --keep-trials."
            )
        if written or any(name not in each for each in trial.versions for name in read):
            number = self._numbers.setdefault(json.dumps(read), len(record.file_sets))
            self._recorder.write(
                "files", trial=trial.id, read=number if number < len(record.file_sets) else read, written=written
            )
