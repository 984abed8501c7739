"""The trainer, the step, optimisers and checkpoints."""
