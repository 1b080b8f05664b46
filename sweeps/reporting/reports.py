"""Writing every report from the record."""

from dataclasses import dataclass

from sweeps.collectors.csv_files import to_csv
from sweeps.record.checkpoints import WEIGHTS
from sweeps.record.keeper import MissingWeights, matches_in, needs_export, read_export, read_weights, scoring_checkpoint
from sweeps.record.ownership import TRIAL_DIRS, ReportFolder, best_configs
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import Trial
from sweeps.reporting.advice import Advice, advise
from sweeps.reporting.by_hand import trial_config
from sweeps.reporting.evidence import Evidence
from sweeps.reporting.experiment import write_experiment
from sweeps.reporting.page import render_page
from sweeps.reporting.sweep_files import next_file, replay_file, with_caveats
from sweeps.spec.schema import SweepFile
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


def _lost_weights(folder: Folder, trial: Trial) -> bool:
    return (saved := scoring_checkpoint(trial)) is not None and not folder.exists(saved.path(WEIGHTS))


def _lost_own_files(folder: Folder, trial: Trial, file: SweepFile) -> bool:
    own = f"{TRIAL_DIRS}/{trial.id}"
    if trial.saved and file.resume and file.resume.checkpoint:
        return not matches_in(folder, own, file.resume.checkpoint)
    return file.checkpoints.prune_trial_dirs and not folder.list(own)


def write_reports(record: Record, source: Folder, target: Folder) -> Reports:
    destination, evidence = ReportFolder.of(source, target, record), Evidence(record, source)
    results, winner, advice = evidence.results, evidence.standings.winner, with_caveats(evidence, advise(evidence))
    weights, gaps, refit, named = None, [], evidence.standings.refit, evidence.winner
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
    if pruned := [
        trial.id for trial in evidence.standings.front if trial is not winner and _lost_weights(source, trial)
    ]:
        gaps.append(
            f"{', '.join(pruned)} lost their weights before they came onto the front. --replay trains one again."
        )
    if record.damage:
        gaps.append(f"This is the record up to the damage at {source.show(record.damage.file)}:{record.damage.number}.")
    if (size := source.size(TRIAL_DIRS)) > _LARGE and not evidence.file.checkpoints.prune_trial_dirs:
        gaps.append(
            f"The trials' own folders take {size_text(size)} in {source.show(TRIAL_DIRS)}. "
            "With checkpoints.prune_trial_dirs, only the best trials keep theirs."
        )
    if winner and results.best_dir and _lost_own_files(source, winner, evidence.file):
        gaps.append(
            "The winner's folder holds no model. It may have been pruned while other trials led: run best.yaml to "
            "train it again."
        )
    elif winner and results.best_dir and source.list(own := f"{TRIAL_DIRS}/{winner.id}"):
        whose = "The winner's own files" if named else f"The files of {winner.id}"
        gaps.append(f"{whose} are in {source.show(own)}.")
        if (scored := winner.scoring_epoch) and scored is not winner.epochs[-1] and not winner.facts.get("kept"):
            last = winner.moment_of(winner.epochs[-1])
            gaps.append(f"Its score is from {winner.moment_of(scored)}, and a model that it saved last is from {last}.")
    if weights and winner and not named:
        gaps.append(f"best.pt holds the model of {winner.id}, which is no better than the others.")
    if size := evidence.checkpoint_bytes:
        gaps.append(f"A checkpoint takes up to {size_text(size)}. A running or paused trial keeps two, beside its own.")
    makers = {
        "trials.csv": lambda: to_csv(results.trials),
        "epochs.csv": lambda: to_csv(results.epochs),
        "runs.csv": lambda: to_csv(results.runs) if evidence.file.average_over else None,
        "workers.csv": lambda: to_csv(results.workers),
        "confirmation.csv": lambda: to_csv(results.confirmation) if evidence.standings.finalists else None,
        "best.yaml": lambda: replay_file(evidence, named, folder=target) if named else None,
        **{name: lambda: trial_config(evidence, named) if named else None for name in best_configs([evidence.file])},
        "best.pt": lambda: weights,
        "refit.pt": lambda: read_export(source, refit) if refit else None,
        "next.yaml": lambda: next_file(evidence, advice, target),
        "report.html": lambda: render_page(evidence, advice),
    }
    written = []
    for name in set(best_configs(launch.file for launch in record.launches)) - makers.keys():
        destination.withdraw(name)
    for name, make in makers.items():
        if (content := make()) is not None:
            destination.write(name, content)
            written.append(name)
        else:
            destination.withdraw(name)
    if target.root == source.root:
        write_experiment(source, results._tune_files())
    return Reports(evidence, advice, target, written, gaps)
