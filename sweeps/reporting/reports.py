"""Writing every report from the record."""

from dataclasses import dataclass

from sweeps.collectors.csv_files import to_csv
from sweeps.record.folder import TRIAL_DIRS
from sweeps.record.keeper import MissingWeights, needs_export, read_export, read_weights
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.reporting.advice import Advice, advise
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.page import render_page
from sweeps.reporting.sweep_files import next_file, replay_file
from sweeps.wording import size_text

_LARGE = 100e6


@dataclass(frozen=True)
class Reports:
    evidence: Evidence
    advice: list[Advice]
    folder: Folder
    written: list[str]
    gaps: list[str]
    """Sentences on what could not be written, and on the folder."""


def write_reports(record: Record, source: Folder, target: Folder) -> Reports:
    evidence = Evidence(record, source)
    results, winner, advice = evidence.results, evidence.standings.winner, advise(evidence)
    weights, gaps = None, []
    if winner and needs_export(winner):
        if (weights := read_export(source, winner)) is None:
            gaps.append(
                "There is no best.pt: it is put together at the sweep's end. Run it again, or call load_model()."
            )
    elif winner:
        try:
            weights = read_weights(source, winner)
        except MissingWeights as error:
            gaps.append(f"There is no best.pt: {error}. Run the sweep again to retrain it.")
    if record.damage:
        gaps.append(f"This is the record up to the damage at {source.show(record.damage.file)}:{record.damage.number}.")
    if (size := source.size(TRIAL_DIRS)) > _LARGE and not evidence.file.checkpoints.prune_trial_dirs:
        gaps.append(
            f"The trials' own folders take {size_text(size)} in {source.show(TRIAL_DIRS)}. "
            "With checkpoints.prune_trial_dirs, only the best trials keep theirs."
        )
    makers = {
        "trials.csv": lambda: to_csv(results.trials),
        "epochs.csv": lambda: to_csv(results.epochs),
        "runs.csv": lambda: to_csv(results.runs) if evidence.file.average_over else None,
        "workers.csv": lambda: to_csv(results.workers),
        "confirmation.csv": lambda: to_csv(results.confirmation) if evidence.standings.finalists else None,
        "best.yaml": lambda: replay_file(evidence, winner) if winner else None,
        "best.pt": lambda: weights,
        "next.yaml": lambda: next_file(evidence, advice),
        "report.html": lambda: render_page(evidence, advice),
    }
    written = []
    for name, make in makers.items():
        if (content := make()) is not None:
            target.write(name, content)
            written.append(name)
        elif target.root == source.root and name in target.list(""):
            target.delete(name)  # it describes an earlier winner, whose weights stay under checkpoints/
    return Reports(evidence, advice, target, written, gaps)
