"""Distillation of pairwise similarities, as in CompRess (Koohpayegani et al., 2020)."""

import torch
from torch import Tensor
from torch.nn import functional

from fslkit import FslError, Loss, Model, Run, Step, option


class Distillation(Loss):
    """The KL divergence from an earlier run's softmax over each image's cosines with the other images of the step.

    The teacher may have any backbone and embedding size. It gets the augmented images, at its own crop, size and
    normalisation.
    """

    teacher: Run = option(doc="The run to learn from.")
    temperature: float = option(0.1, "Divides the cosines.", above=0)

    def setup_model(self, model: Model) -> None:
        self.network = self.teacher.load_model(model.device).requires_grad_(False)
        source, target = model.image, self.network.image
        if source is None or target is None:
            raise FslError("distillation needs a student and a teacher of images, not of feature vectors. Remove it.")
        zoom = source.crop_share / target.crop_share if target.fit != "pad" else 1
        mismatches = [key for key in ("channels", "fit", "white_level") if getattr(source, key) != getattr(target, key)]
        mismatches += ["crop_share"] * (zoom < 1)
        mismatches += ["aspect ratio"] * (source.height * target.width != source.width * target.height)
        if mismatches:
            raise FslError(
                f"loss.distillation.teacher: its images differ from the student's in {', '.join(mismatches)}, which "
                "resizing cannot correct. Choose another teacher, or change [backbone] to match."
            )
        self.target_format, self.uncropped_size = target, (round(zoom * target.height), round(zoom * target.width))

    def forward(self, step: Step) -> Tensor:
        images = functional.interpolate(step.images, self.uncropped_size, mode="bilinear", antialias=True)
        with self.network.use_eval_mode():
            targets = self.network.classifier.project(self.network.embed(self.target_format.view(images)))
        student, teacher = self._compute_log_softmax(step.embeddings), self._compute_log_softmax(targets)
        self.log_scalar("neighbour_agreement", (student.argmax(dim=1) == teacher.argmax(dim=1)).float().mean())
        return functional.kl_div(student, teacher, reduction="batchmean", log_target=True)

    def _compute_log_softmax(self, embeddings: Tensor) -> Tensor:
        """`[N, D]` to `[N, N]`. The diagonal's probability is 0, but its logarithm is finite."""
        points = functional.normalize(embeddings)
        diagonal = torch.eye(len(points), dtype=torch.bool, device=points.device)
        return (points @ points.T / self.temperature).masked_fill(diagonal, -1e30).log_softmax(dim=1)
