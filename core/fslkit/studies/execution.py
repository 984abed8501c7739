"""Executes a planned study, running only the jobs whose outputs are missing from its directory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fslkit.base.events import Progress, emit_event, emit_notice
from fslkit.evaluation.scores import Scores
from fslkit.executors.jobs import Job, Outcome
from fslkit.runs.directory import Run
from fslkit.studies.comparison import ArmScores, compare_arms
from fslkit.studies.directory import Study
from fslkit.studies.planning import Plan, Trial
from fslkit.studies.summary import Arm, Summary

Runner = Callable[[Sequence[Job]], Iterator[tuple[Job, Outcome]]]


def execute_study(
    plan: Plan, study: Study, run_directories: dict[str, Path], runner: Runner, tensorboard: bool
) -> Summary:
    """Run the pending jobs with `runner`, then write and return the summary. Call it inside `Study.claim`."""
    jobs, failures = _create_pending_jobs(plan, study, run_directories, tensorboard), {}
    scores_files = {trial.key: study.get_scores_file(trial) for arm in plan.arms.values() for trial in arm.trials}
    emit_notice(f"{len(plan.arms)} arms. Runs to do: {len(jobs)}.")
    emit_event(Progress("Study", 0, len(jobs)))
    for completed_count, (job, outcome) in enumerate(runner(jobs) if jobs else (), 1):
        for key, scores in outcome.items():
            if isinstance(scores, Scores):
                scores.save(scores_files[key])
            else:
                failures[key] = scores
        reasons = dict.fromkeys(value for value in outcome.values() if isinstance(value, str))
        emit_notice(" Failed: ".join([f"Run {completed_count} of {len(jobs)} has ended: {job.label}.", *reasons]))
        emit_event(Progress("Study", completed_count, len(jobs)))
    arm_scores = [_load_arm_scores(name, *arm, study, run_directories, failures) for name, arm in plan.arms.items()]
    summary = compare_arms(plan.title, arm_scores, plan.baseline, _describe_confounds(arm_scores, study.folder))
    study.write(summary)
    return summary


def _create_pending_jobs(plan: Plan, study: Study, run_directories: dict[str, Path], tensorboard: bool) -> list[Job]:
    """Return the jobs with missing scores.

    An arm's seeds are adjacent, so concurrent jobs seldom wait for the same `start_from` run.
    """
    jobs: dict[str, Job] = {}
    for name, arm in plan.arms.items():
        for trial in arm.trials:
            label, directory = f"'{name}', seed {trial.recipe.seed}", run_directories[trial.run_key]
            # Untrained arms share the first one's run, which can be missing even though their scores exist.
            is_run_missing = not (trial.training_recipe.trains or Run(directory).finished)
            if is_run_missing or not study.get_scores_file(trial).exists():
                table = trial.training_recipe.to_table()
                job = Job(label, directory, table, trial.data_key, {}, tensorboard, plan.script_listings)
                jobs.setdefault(trial.run_key, job).trials[trial.key] = trial.recipe.to_table()
    return list(jobs.values())


def _load_arm_scores(
    name: str,
    trials: list[Trial],
    seeded: bool,
    study: Study,
    run_directories: dict[str, Path],
    failures: dict[str, str],
) -> ArmScores:
    failure = next(
        (f"seed {trial.recipe.seed}: {failures[trial.key]}" for trial in trials if trial.key in failures), None
    )
    directories = (run_directories[trial.run_key] for trial in trials)
    runs = [
        directory.relative_to(study.folder).as_posix() for directory in directories if (directory / "run.json").exists()
    ]
    arm = Arm(name=name, recipe=trials[0].recipe.to_table(), runs=runs, failure=failure)
    scores = {trial.recipe.seed: Scores.load(study.get_scores_file(trial)) for trial in trials if not failure}
    return ArmScores(arm, scores, seeded)


def _describe_confounds(arms: Sequence[ArmScores], study_directory: Path) -> list[str]:
    """Return notes on differences between the runs that their recipes do not show."""
    run_metadata = [Run(study_directory / run).metadata for scores in arms for run in scores.arm.runs]
    versions: dict[str, set[object]] = {}
    for metadata in run_metadata:
        for name, value in {**metadata["versions"], "precision": metadata["bfloat16"]}.items():
            versions.setdefault(name, set()).add(value)
    mixed_names = ", ".join(name for name, values in versions.items() if len(values) > 1)
    notes = [f"The runs were made with different versions of: {mixed_names}. See each run.json."] * bool(mixed_names)
    starts = [scores.arm.recipe.get("start_from") for scores in arms]
    if any(isinstance(start, str) and starts.count(start) < len(starts) for start in starts):
        notes.append("Arms start from different stored runs. Verdicts apply to those weights, not to their recipes.")
    return notes
