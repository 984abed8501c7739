"""The consistency loss of Mean Teacher (Tarvainen and Valpola, 2017), on embeddings."""

import copy

from torch import Tensor
from torch.nn import functional

from fslkit import FslError, Loss, Model, Step, option


class MomentumTeacher(Loss):
    """After Tarvainen and Valpola (2017): the cosine distance of each image's embedding from a teacher's.

    The teacher is an exponential moving average of the model, and embeds the unaugmented image. Alone, the loss is
    minimised by a constant embedding, so add it to another.
    """

    capturable = True
    momentum: float = option(
        0.99, "The fraction of its weights that the teacher keeps per step.", at_least=0, at_most=1
    )

    def setup_model(self, model: Model) -> None:
        if model.backbone is None:
            raise FslError("momentum_teacher needs images, but the data set holds feature vectors. Use another loss.")
        self.student = model
        self.teacher = copy.deepcopy(model).requires_grad_(False)

    def forward(self, step: Step) -> Tensor:
        with self.teacher.use_eval_mode():
            targets = self.teacher.classifier.project(self.teacher.embed(step.clean_images))
        return 1 - functional.cosine_similarity(step.embeddings, targets).mean()

    def on_step_end(self) -> None:
        current = self.student.state_dict()
        for name, average in self.teacher.state_dict().items():
            if average.is_floating_point() and average.shape == current[name].shape:  # `fit` may resize a buffer
                average.lerp_(current[name], 1 - self.momentum)
