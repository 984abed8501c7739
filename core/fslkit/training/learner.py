"""The state that training changes (the model, the losses and their optimisers), and the step that changes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fslkit.base.errors import FslError
from fslkit.base.seeding import derive_seed, use_seed
from fslkit.contracts.component import LoggedScalars, collect_scalars
from fslkit.contracts.episodes import Classes, Episodes
from fslkit.contracts.loss import attach_loss
from fslkit.model.episodes import ClassDescriptions
from fslkit.model.split_loader import SplitLoader
from fslkit.training.optimisers import NamedParameters, check_optimiser_options, create_optimisers
from fslkit.training.step import TrainingStep

NamedScalars = list[tuple[str, Tensor]]


class EpisodeOutputs(NamedTuple):
    losses: Tensor
    """`[L]`: each loss before its weight."""
    finiteness_probes: dict[str, Tensor]
    """By stage, in order of computation: a scalar that is finite if the stage's output is."""
    scalars: NamedScalars
    """From `Component.log_scalar`."""


class Learner(nn.Module):
    """A step is `compute_gradients` for each episode, then `update_weights`.

    Both are tensors in, tensors out: they neither seed, sample, log, nor read a tensor's value on the host.
    """

    def __init__(self, loader: SplitLoader, descriptions: ClassDescriptions) -> None:
        super().__init__()
        self.loader, self.model, self.descriptions = loader, loader.model, descriptions
        self.recipe, self.device = loader.model.recipe, loader.model.device
        self._losses = {f"loss.{choice.name}": choice.create() for choice in self.recipe.loss}
        for name, loss in self._losses.items():
            self.model.build_head(loss, name)
            with use_seed(self.recipe.seed, "setup_model", name, device=self.device):
                attach_loss(loss.to(self.device), self.model)
        self.helpers = nn.ModuleList([*self._losses.values(), *self.model.augmentations]).to(self.device)
        self._helper_names = [*self._losses, *(f"augmentation.{choice.name}" for choice in self.recipe.augmentation)]
        self.optimisers: list[Optimizer] = []
        self._optimised_parameters: list[nn.Parameter] = []
        self._module_names: dict[nn.Module, str] = {}
        self._generator = torch.Generator(self.device)

    def start_round(self, round_index: int, classes: Classes, *other_components: nn.Module) -> None:
        """Call `start_round` on the learner's components, and on `other_components`."""
        with use_seed(self.recipe.seed, "round", round_index, device=self.device):
            for component in (*self.model.children(), *self.helpers, *other_components):
                component.start_round(round_index, classes)  # type: ignore[operator]
        self.to(self.device)
        self._module_names = {module: self._to_recipe_name(name) for name, module in self.named_modules()}
        check_optimiser_options(self.recipe.train, self._select_parameters())

    def get_loss_optimisers(self) -> list[Optimizer]:
        return [optimiser for loss in self._losses.values() for optimiser in loss.optimisers()]

    def rebuild_optimisers(self) -> None:
        """Set `optimisers` for the current parameters. A parameter that was optimised before keeps its state."""
        states = {parameter: state for each in self.optimisers for parameter, state in each.state.items()}
        parameters = self._select_parameters()
        self._optimised_parameters = list(parameters.values())
        self.optimisers = create_optimisers(self.recipe.train, parameters, self.device, self.model.autocast)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                optimiser.state.update({each: states[each] for each in group["params"] if each in states})

    def _select_parameters(self) -> NamedParameters:
        """The trainable parameters that no loss's own optimiser updates."""
        groups = (group for optimiser in self.get_loss_optimisers() for group in optimiser.param_groups)
        excluded = {parameter for group in groups for parameter in group["params"]}
        return {
            self._to_recipe_name(name): parameter
            for name, parameter in self.named_parameters()
            if parameter.requires_grad and parameter not in excluded
        }

    def _to_recipe_name(self, name: str) -> str:
        """`model.backbone.x` to `backbone.x`, and `helpers.0.x` to `loss.softmax.x`."""
        root, *keys = name.split(".")
        if root == "helpers" and keys:
            keys[0] = self._helper_names[int(keys[0])]
        return ".".join(keys)

    @contextmanager
    def use_episode_seed(self, round_index: int, episode_index: int) -> Iterator[None]:
        """Seed the augmentations' generator and torch's own."""
        self._generator.manual_seed(derive_seed(self.recipe.seed, "augmentation", round_index, episode_index))
        with use_seed(self.recipe.seed, "step", round_index, episode_index, device=self.device):
            yield

    def compute_gradients(
        self, episode: Episodes, max_class_size: int, image_size: int | None = None, *, accumulate: bool = False
    ) -> EpisodeOutputs:
        """Set the gradients to this episode's share of the step's, or add that share if `accumulate`."""
        # A loss may call `backward` for its own optimiser. What that leaves in the other gradients is discarded.
        previous_gradients = {each: each.grad for each in self._optimised_parameters} if accumulate else {}
        for parameter in previous_gradients:
            parameter.grad = None
        step = TrainingStep(self.loader, episode, self.descriptions, self._generator, max_class_size, image_size)
        with collect_scalars() as scalars:
            values = {name: loss(step) for name, loss in self._losses.items()}
        for choice, value in zip(self.recipe.loss, values.values(), strict=True):
            if not isinstance(value, Tensor) or value.ndim:
                raise FslError(f"The loss '{choice.name}' must return a tensor with no axes. Return its mean.")
        episode_count = self.recipe.train.episodes_per_step
        total = sum(loss.weight / episode_count * values[name] for name, loss in self._losses.items() if loss.weight)
        for parameter in self.parameters():
            parameter.grad = previous_gradients.get(parameter)
        if isinstance(total, Tensor) and total.requires_grad:
            total.backward()
        losses = torch.stack(list(values.values())).detach()
        probes = step.compute_finiteness_probes() | dict(zip(values, losses, strict=True))
        return EpisodeOutputs(losses, probes, self._name_scalars(scalars))

    def update_weights(self) -> tuple[Tensor, NamedScalars]:
        """Clip, step the optimisers and call `on_step_end`. Return the unclipped gradient norm and logged scalars."""
        gradients = [each.grad for each in self._optimised_parameters if each.grad is not None]
        gradient_norm = nn.utils.get_total_norm(gradients).to(self.device)
        if (max_norm := self.recipe.train.max_gradient_norm) is not None:
            nn.utils.clip_grads_with_norm_(self._optimised_parameters, max_norm, gradient_norm)
        for optimiser in self.optimisers:
            optimiser.step()
        return gradient_norm, self._end_step()

    def _end_step(self) -> NamedScalars:
        with torch.no_grad(), collect_scalars() as scalars:
            for loss in self._losses.values():
                loss.on_step_end()
        return self._name_scalars(scalars)

    def _name_scalars(self, scalars: LoggedScalars) -> NamedScalars:
        return [
            (
                f"{self._module_names.get(module, type(module).__name__)}.{name}",
                value.to(self.device)
                if isinstance(value, Tensor)
                else torch.full((), float(value), device=self.device),
            )
            for module, name, value in scalars
        ]

    def backward(self, episode: Episodes, round_index: int, episode_index: int) -> None:
        """Run a trial step, with no optimiser update, at the backbone's image size and at each scheduled one."""
        with self.use_episode_seed(round_index, episode_index):
            self.compute_gradients(episode, episode.compute_max_class_size())
            for _, image_size in self.recipe.train.image_size_schedule:
                self._check_image_size(episode, image_size)
            self._end_step()

    def _check_image_size(self, episode: Episodes, image_size: int) -> None:
        location, max_class_size = "train.image_size_schedule", episode.compute_max_class_size()
        if self.model.frozen:
            raise FslError(f"{location}: needs a backbone that is trained, not fixed features. Remove it.")
        step = TrainingStep(self.loader, episode, self.descriptions, self._generator, max_class_size, image_size)
        try:
            if (feature_count := step.features.shape[1]) != self.model.feature_size:
                raise FslError(
                    f"{location}: the backbone gives {feature_count} features at {image_size} px, but "
                    f"{self.model.feature_size} at its own size. Use a backbone that pools its feature map."
                )
            self.compute_gradients(episode, max_class_size, image_size)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise FslError(
                f"{location}: the backbone or a loss cannot take images of {image_size} px ({error}). Change that "
                "size, or remove the schedule."
            ) from error
