"""A recipe with its data. Constructing an `Experiment` runs every check that is possible before training."""

from collections.abc import Mapping
from pathlib import Path

import attrs

from fslkit.base.digests import compute_digest
from fslkit.base.errors import ErrorCollector, FslError, format_list
from fslkit.base.seeding import CPU
from fslkit.contracts.episodes import Classes
from fslkit.data.split import Split
from fslkit.evaluation.protocol import EvaluationProtocol
from fslkit.evaluation.seen_images import SeenImages
from fslkit.evaluation.splits import Splits
from fslkit.model.network import Model
from fslkit.recipe.schema import Recipe
from fslkit.registry.lookup import Registry
from fslkit.runs import preflight
from fslkit.runs.directory import Run
from fslkit.runs.stored import StoredModel, read_seen_images
from fslkit.storage.content_digests import compute_file_digests
from fslkit.storage.tensors import Tensors


class Experiment:
    learns: bool
    """Whether training steps would change any weight."""
    needs_fit: bool
    seeded: bool
    """Whether another seed could give other weights."""
    seen_images: SeenImages
    weights: Tensors
    """Placeholders of the right shapes, to check an experiment that starts from this one."""

    def __init__(
        self,
        recipe: Recipe,
        registry: Registry,
        loaded: dict[str, Splits] | None = None,
        *,
        is_start: bool = False,
        variants: Mapping[str, Recipe] | None = None,
    ) -> None:
        """`loaded` holds the data sets that experiments share. One that `is_start` is trained but not scored.

        `variants` are the recipes that will score this one's weights, by the location to report their errors under.
        """
        self.recipe, self.registry, self.is_start = recipe, registry, is_start
        loaded = {} if loaded is None else loaded
        errors = ErrorCollector()
        preflight.check_components(recipe, errors)
        errors.raise_if_any()
        referenced_images = read_seen_images(recipe.list_referenced_runs(), registry)
        self.splits = Splits.load_cached(recipe, loaded)
        self.splits.report_duplicates()
        preflight.check_sizes(recipe, self.splits.sizes, errors)
        errors.raise_if_any()

        self.start: Experiment | StoredModel | None = None
        with errors.at("start_from"):
            if isinstance(recipe.start_from, Recipe):
                self.start = Experiment(recipe.start_from, registry, loaded, is_start=True)
            elif recipe.start_from is not None:
                self.start = StoredModel.read(Run(recipe.start_from), registry)
        errors.raise_if_any()
        with errors.at(""):
            self._check_model(variants or {"evaluate": recipe}, errors)
        errors.raise_if_any()

        inherited_images = self.seen_images = (
            self.start.seen_images + referenced_images if self.start else referenced_images
        )
        if self.learns or self.needs_fit:
            with errors.at("dataset"):
                self.seen_images += self.splits.get_final_seen_images(recipe)
                self._check_training(errors)
        self.validation = self.test = None
        if self.learns and recipe.train.validate_every:
            with errors.at("train.validate_every"):
                plan = recipe.evaluate.as_accuracy_only(split="validation", episodes=recipe.train.validation_episodes)
                self.validation = EvaluationProtocol.prepare(plan, self.splits, inherited_images, cap_ways=True)
                self.seen_images += self.splits.get_seen_images(self.validation.split).as_validated()
        if not self.is_start and any(split.labels is not None for split in self.splits.loaded.values()):
            with errors.at("evaluate"):
                self.test = EvaluationProtocol.prepare(recipe.evaluate, self.splits, self.seen_images)
        errors.raise_if_any()
        for location, variant in (variants or {}).items():
            with errors.at(location):
                self._check_variant_runs(variant)
        errors.raise_if_any()
        if self.test and recipe.evaluate.generalised:
            self.for_calibration(recipe, self.splits, registry)

    @classmethod
    def for_calibration(
        cls, recipe: Recipe, splits: Splits, registry: Registry
    ) -> tuple["Experiment", EvaluationProtocol]:
        """An experiment that sees no validation class, and its generalised zero-shot protocol on those classes."""
        calibration_recipe = _exclude_validation_data(recipe)
        try:
            loaded = {Splits.compute_key(calibration_recipe): splits.create_calibration_splits()}
            calibration = cls(calibration_recipe.as_trained(), registry, loaded, is_start=True)
            exposure = calibration.seen_images + calibration.splits.get_final_seen_images(calibration.recipe)
            plan = attrs.evolve(recipe.evaluate, split="validation")
            return calibration, EvaluationProtocol.prepare(plan, calibration.splits, exposure)
        except FslError as error:
            advice = " Or start from a recipe, and not a run directory." * isinstance(recipe.start_from, Path)
            raise FslError(
                "evaluate.generalised: calibration trains the recipe again on four fifths of the train split, and "
                f"scores the rest. In that run, {error}{advice}"
            ) from error

    def _check_model(self, variants: Mapping[str, Recipe], errors: ErrorCollector) -> None:
        model = Model(attrs.evolve(self.recipe, precision="float32"), self.splits.sizes, CPU, initialise=False)
        loaded: set[str] = set()
        starts_fresh = self.start is None or self.recipe.uses_teacher_features
        if self.recipe.data_version > 1:  # a run or study of 0.2.0 must still resume
            preflight.check_backbone_options(model, starts_fresh, errors)
        if self.start is not None and not starts_fresh:
            unloaded = model.load(self.start.weights, self.start.recipe)
            loaded = dict(model.named_children()).keys() - unloaded
        self.learns, self.needs_fit = (
            preflight.run_trial_step(model, self.splits.sizes, loaded, errors),
            model.needs_fit,
        )
        if self.is_start and self.recipe.trains and not (self.learns or self.needs_fit):
            raise FslError("this recipe has no weights to train. Remove it, or set start_from.backbone.frozen=false.")
        self.weights = model.state_dict() if self.is_start else {}
        has_random_backbone = starts_fresh and model.backbone is not None and not model.backbone.pretrained
        self.seeded = self.learns or has_random_backbone or isinstance(self.start, Experiment) or model.has_seeded_fit
        for location, variant in variants.items():
            if self.recipe.with_heads_of(variant.as_scored()) != self.recipe:
                with errors.at(location):
                    preflight.check_scoring(variant, self.splits.sizes, scoring_errors := ErrorCollector())
                    scoring_errors.raise_if_any()
                    scorer = model.with_heads(variant.as_scored())
                    self.needs_fit, self.seeded = (
                        self.needs_fit or scorer.needs_fit,
                        self.seeded or scorer.has_seeded_fit,
                    )

    def _check_variant_runs(self, variant: Recipe) -> None:
        """A variant is scored on this experiment's episodes, so a run that only it names must not have seen those."""
        own_runs = {run for _, run in self.recipe.list_referenced_runs()}
        references = [(key, run) for key, run in variant.list_referenced_runs() if run not in own_runs]
        seen_images = read_seen_images(references, self.registry)
        if references and self.test:
            protocol = EvaluationProtocol.prepare(self.recipe.evaluate, self.splits, self.seen_images + seen_images)
            if protocol.compute_key() != self.test.compute_key():
                raise FslError(
                    f"{format_list(key for key, _ in references)}: that run has seen images of the "
                    f"{self.recipe.evaluate.split} split, which all arms score. Remove those images."
                )

    def _check_training(self, errors: ErrorCollector) -> None:
        split = self.splits.training
        if self.recipe.pseudo_labeller is not None:
            return
        if split.labels is None:
            raise FslError("its training images have no labels. Add a [pseudo_labeller], or use labelled data.")
        if self.learns:
            with errors.at("sampler"):
                self.recipe.sampler.create().check(Classes(split.labels, split.class_names))

    @property
    def final_split(self) -> Split:
        """The split that the stored weights are trained on."""
        return self.splits.get_final_split(self.recipe)

    def compute_data_key(self) -> str:
        """A digest of the data, the weights of `start_from` and of runs in options, and editable components' code."""
        start = self.recipe.start_from
        weights = compute_file_digests([Run(start).weights_file]) if isinstance(start, Path) else None
        start_key = self.start.compute_data_key() if isinstance(self.start, Experiment) else weights
        referenced = (run.compute_weights_digest() for _, run in self.recipe.list_referenced_runs())
        return compute_digest(self.splits.fingerprint, start_key, *self.recipe.list_code_digests(), *referenced)

    def compute_key(self) -> str:
        return compute_digest(self.recipe.to_toml(), self.compute_data_key())

    def get_directory_key(self) -> str:
        """`key`, extended to plugin code and option files, so that a change to those names a new directory."""
        return (
            compute_digest(self.compute_key(), inputs)
            if (inputs := self.recipe.collect_input_digests())
            else self.compute_key()
        )


def _exclude_validation_data(recipe: Recipe) -> Recipe:
    dataset = attrs.evolve(recipe.dataset, options={**recipe.dataset.options, "train_on_validation": False})
    start = _exclude_validation_data(recipe.start_from) if isinstance(recipe.start_from, Recipe) else recipe.start_from
    return attrs.evolve(recipe, dataset=dataset, start_from=start, train=attrs.evolve(recipe.train, refit=False))
