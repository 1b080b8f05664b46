"""Writing every report from the record."""

from dataclasses import dataclass

from sweeps.collectors.csv_files import to_csv
from sweeps.findings.advice import Advice, advise
from sweeps.findings.evidence import Evidence
from sweeps.findings.page import render_page
from sweeps.findings.sweep_files import best_file, next_file
from sweeps.record.checkpoints import scoring_weights
from sweeps.record.state import Record
from sweeps.record.storage import Folder


@dataclass(frozen=True)
class Reports:
    evidence: Evidence
    advice: list[Advice]
    folder: Folder
    written: list[str]
    gaps: list[str]
    """Sentences on what could not be written."""


def write_reports(record: Record, source: Folder, target: Folder) -> Reports:
    evidence = Evidence(record)
    results, winner, advice = evidence.results, evidence.standings.winner, advise(evidence)
    weights_name = winner and scoring_weights(winner)
    weights = source.read(weights_name) if weights_name else None
    gaps = (
        ["There is no best.pt: the winner's weights were pruned. Run the sweep again to retrain it."]
        if weights_name and not weights
        else []
    )
    makers = {
        "trials.csv": lambda: to_csv(results.trials),
        "epochs.csv": lambda: to_csv(results.epochs),
        "workers.csv": lambda: to_csv(results.workers),
        "confirmation.csv": lambda: to_csv(results.confirmation) if evidence.standings.finalists else None,
        "best.yaml": lambda: best_file(evidence, winner) if winner else None,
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
