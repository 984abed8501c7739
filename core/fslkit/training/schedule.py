"""The learning rate and the image size at each step."""

import math

from fslkit.recipe.train_options import Train


def _locate_in_span(options: Train, round_index: int, step: int, round_steps: int) -> tuple[int, int]:
    """The steps completed in the schedule's span, and the span's length."""
    if options.schedule_span == "round":
        return step, round_steps
    return round_index * round_steps + step, options.rounds * round_steps


def compute_learning_rate(options: Train, round_index: int, step: int, round_steps: int, previous_steps: int) -> float:
    """The rate at `step` of a round of `round_steps`, which follows `previous_steps` steps in earlier rounds."""
    completed, span = _locate_in_span(options, round_index, step, round_steps)
    decay_progress = max(0.0, completed / span - options.hold) / (1 - options.hold)
    decay_factor = {
        "constant": 1.0,
        "cosine": options.final_rate + (1 - options.final_rate) * (1 + math.cos(math.pi * decay_progress)) / 2,
        "linear": 1 - (1 - options.final_rate) * decay_progress,
        "exponential": options.final_rate**decay_progress,
        "halving": 0.5 ** ((step + previous_steps * (options.schedule_span == "run")) // options.halve_every),
    }[options.schedule]
    warm_up_factor = min(1.0, (completed + 1) / (options.warm_up * span)) if options.warm_up else 1.0
    return float(options.learning_rate * decay_factor * warm_up_factor)


def get_image_size(options: Train, round_index: int, step: int, round_steps: int) -> int | None:
    """The shorter side of the training images at `step`, or None for the backbone's own size."""
    completed, span = _locate_in_span(options, round_index, step, round_steps)
    return next((size for start, size in reversed(options.image_size_schedule) if start <= completed / span), None)
