"""The training settings. No torch here: the sweep file is checked against these classes."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from trainables.config.fields import (
    Auto,
    BelowOne,
    Block,
    Count,
    NonNegative,
    Numeric,
    Positive,
    PositiveCount,
    Switchable,
    as_switch,
    conflict,
    one_of,
)

Phase = Literal["warmup", "full", "predict", "correct"]
ScheduleName = Literal["warmup_cosine", "smooth_cosine", "linear", "constant", "one_cycle", "wsd", "plateau"]
Fraction = Annotated[float, Field(gt=0, lt=1), Numeric]
ANY_LENGTH = "any length"
"""As the context of a validation: the warm-up may be longer than `epochs`, which a loop of the task's own ignores."""


def epoch_at(step: int, per_epoch: int) -> float:
    """The epoch of a trial's evaluation number `step`."""
    return step if per_epoch == 1 else step / per_epoch


class Validation(Block):
    short_for = "enabled"

    enabled: bool = True
    """Whether the validation set is scored. Without it, set `metric: train_loss`."""
    validation_split: Fraction = 0.2
    """The share of the training set held out when the task gives no validation set."""
    batch_size: PositiveCount | None = None
    """The examples in a validation batch. The default is the training batch size."""
    num_workers: Count | None = None
    """The loader processes for validation. The default is as for training."""


class Optimizer(Block):
    short_for = "name"

    name: Annotated[Literal["adamw", "adam", "sgd"], one_of("adamw", "adam", "sgd")] = "adamw"
    """The algorithm."""
    weight_decay: NonNegative | None = None
    """The default is 0.01 for `adamw`, and else 0."""
    momentum: NonNegative = 0.0
    """The momentum of `sgd`."""
    beta1: BelowOne = 0.9
    """The decay of Adam's first moment."""
    beta2: BelowOne = 0.999
    """The decay of Adam's second moment."""
    eps: NonNegative = 1e-8
    """What Adam adds to its denominator."""

    @property
    def decay(self) -> float:
        if self.weight_decay is not None:
            return self.weight_decay
        return 0.01 if self.name == "adamw" else 0.0


class Schedule(Block):
    short_for = "name"

    name: Annotated[ScheduleName, one_of(*get_args(ScheduleName))] = "warmup_cosine"
    """How the rate falls after warm-up."""
    warmup_epochs: NonNegative = 0.0
    """The warm-up in epochs, or a fraction of one. Give only one of the three kinds of warm-up."""
    warmup_steps: Count = 0
    """The warm-up in updates."""
    warmup_ratio: Annotated[float, Field(ge=0, le=1), Numeric] = 0.0
    """The warm-up as a share of all updates."""
    warmup_lr_init: NonNegative = 0.0
    """The rate that the warm-up rises from."""
    eta_min: NonNegative = 1e-6
    """The rate that the decay falls to."""
    pct_start: Fraction = 0.3
    """For one_cycle: the share of all updates over which the rate rises."""
    div_factor: Positive = 25.0
    """For one_cycle: the peak over the first rate."""
    final_div_factor: Positive = 1e4
    """For one_cycle: the first rate over the last."""
    decay_ratio: Annotated[float, Field(gt=0, le=1), Numeric] = 0.1
    """For wsd: the share of all updates over which the rate falls."""
    factor: Fraction = 0.1
    """For plateau: what the rate is multiplied by."""
    patience: Count = 10
    """For plateau: evaluations with no better metric that pass before the rate falls."""
    threshold: BelowOne = 1e-4
    """For plateau: the share by which the metric must be better."""
    cooldown: Count = 0
    """For plateau: evaluations after a fall that do not count."""

    @model_validator(mode="after")
    def _one_warmup(self) -> Self:
        given = [name for name in ("warmup_epochs", "warmup_steps", "warmup_ratio") if getattr(self, name)]
        if len(given) > 1:
            raise conflict(f"the warm-up is given as both {' and '.join(given)}. Keep one")
        return self


class GradientAccumulation(Block):
    short_for = "accumulation_steps"

    accumulation_steps: PositiveCount = 1
    """The batches in one update. An epoch's last, shorter window also updates."""
    average_gradients: bool = True
    """Take the mean over the window's examples; false sums the batches' means."""
    zero_gradients_after_update: bool = True
    """False carries the gradient into the next window."""
    clip_gradients: bool = False
    """Clip the global L2 norm, to 1.0 unless max_gradient_norm is given."""
    max_gradient_norm: Positive | None = None
    """The norm to clip to. Giving it turns clipping on."""
    log_gradient_stats: bool = False
    """Adds `grad_min`, `grad_max`, `grad_mean` and `grad_norm` to each epoch, from before clipping."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {} if as_switch(value) is False else super().expand(value)

    @model_validator(mode="before")
    @classmethod
    def _norm_turns_clipping_on(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("max_gradient_norm") is not None:
            return {"clip_gradients": True, **value}
        return value

    @property
    def clip_norm(self) -> float | None:
        return (self.max_gradient_norm or 1.0) if self.clip_gradients else None


class MixedPrecision(Block):
    short_for = "dtype"

    dtype: Annotated[
        Literal["auto", "bfloat16", "float16"], one_of("auto", "bfloat16", "float16", bf16="bfloat16", fp16="float16")
    ] = "auto"
    """The type that the forward pass computes in. `auto` is bfloat16 on a device that has instructions for it, and else
    float16 on a GPU and float32 on a CPU."""
    dynamic_loss_scaling: bool = True
    """For float16: lower the loss scale at an overflow, and raise it after a window without one."""
    initial_loss_scale: Positive = 65536.0
    """The loss scale at the start."""
    scale_factor: Annotated[float, Field(gt=1), Numeric] = 2.0
    """What the scale is divided or multiplied by."""
    scale_window: PositiveCount = 2000
    """Updates without an overflow before the scale rises."""
    min_loss_scale: Positive = 1.0
    """An overflow at this scale is divergence."""
    max_loss_scale: Positive = 2.0**24
    """The scale never rises above this."""
    verbose: bool = False
    """Say when the scale changes."""

    @model_validator(mode="after")
    def _scale_within_limits(self) -> Self:
        if not self.min_loss_scale <= self.initial_loss_scale <= self.max_loss_scale:
            raise conflict(
                f"initial_loss_scale ({self.initial_loss_scale:g}) must lie between min_loss_scale "
                f"({self.min_loss_scale:g}) and max_loss_scale ({self.max_loss_scale:g})"
            )
        return self


class Phases(Block):
    warmup_steps: Count = 50
    """Updates at the start of each cycle that back-propagate."""
    full_steps: Count = 10
    """Further updates that back-propagate."""
    predict_steps: Count = 40
    """Updates that use the predicted gradient, corrections aside."""
    correct_every: PositiveCount = 8
    """Among those, every so many back-propagates and measures the prediction's error."""

    @model_validator(mode="after")
    def _something_to_predict_from(self) -> Self:
        if self.warmup_steps + self.full_steps == 0:
            raise conflict("warmup_steps and full_steps are both 0, so there is no gradient to predict from")
        return self

    def phase(self, update: int) -> Phase:
        """What update number `update`, counted from 0 across epochs, does."""
        position = update % (self.warmup_steps + self.full_steps + self.predict_steps)
        predicted = position - self.warmup_steps - self.full_steps
        if position < self.warmup_steps:
            return "warmup"
        if predicted < 0:
            return "full"
        return "correct" if predicted > 0 and predicted % self.correct_every == 0 else "predict"


class PhaseTrainingConfig(Phases):
    """Phase training: cycles of real and predicted gradients. Arguments may be given by position."""

    learning_rate: Positive = 0.001
    epochs: PositiveCount = 100
    batch_size: PositiveCount = 32

    def __init__(self, *values: Any, **named: Any) -> None:
        names = list(type(self).model_fields)
        if len(values) > len(names):
            raise TypeError(f"PhaseTrainingConfig takes at most {len(names)} values: {', '.join(names)}")
        super().__init__(**dict(zip(names, values, strict=False)), **named)


def _auto_or_switch(value: Any) -> Any:
    if as_switch(value) is None and str(value).strip().lower() != "auto":
        raise ValueError(f"{value!r} is not auto, true or false")
    return "auto" if as_switch(value) is None else as_switch(value)


class TrainingConfig(Block):
    """Everything that the loop does, apart from the task and the seed."""

    batch_size: PositiveCount = 32
    """The examples in a batch, over all workers together."""
    epochs: PositiveCount = 10
    """How many epochs a trial trains."""
    learning_rate: Positive = 0.001
    """The peak of the schedule."""
    steps_per_epoch: PositiveCount | None = None
    """The updates in an epoch. The data then runs on across epochs."""
    shuffle: bool = True
    """Whether each pass over the data has a new order."""
    drop_last: bool = False
    """Leave out the short batch at the end of each pass."""
    evaluations_per_epoch: PositiveCount = 1
    """How often in an epoch a trial is evaluated, saved and may be stopped."""
    patience: PositiveCount | None = None
    """The trial is completed after so many evaluations with no better metric."""
    ema_decay: BelowOne | None = None
    """Score and keep an exponential average of the weights, with this decay per update. 0 is off."""
    num_workers: Annotated[Count | None, Auto] = None
    """The loader processes of each worker. The default, `auto`, is 0 on a CPU, and the spare cores on a GPU."""
    share_data: Annotated[Literal["auto", True, False], BeforeValidator(_auto_or_switch)] = "auto"
    """Which trials on a node share the examples that they prepare. Under `auto`, those do that give `load_data`,
    `build_model` and `compute_loss` the same arguments. Under `true`, only `load_data` counts."""
    verbose: Annotated[int, Field(ge=0, le=2)] = 1
    """0 is silent, 1 shows progress, and 2 adds a line for each epoch."""
    compile: bool = False
    """Run compute_loss under torch.compile."""
    channels_last: bool = False
    """Keeps 2D convolutions in the channels-last memory format. The model must call `.reshape()` and not `.view()` on
    their outputs."""
    tf32: bool = False
    """On CUDA, multiply float32 matrices in TensorFloat-32."""
    strategy: Annotated[Literal["ddp", "fsdp"], one_of("ddp", "fsdp")] = "ddp"
    """ddp gives each worker the whole model. fsdp shards weights, gradients and optimizer state over the workers."""
    validation: Validation = Validation()
    """How the model is scored. `false` turns that off."""
    optimizer: Optimizer = Optimizer()
    """The optimizer, unless the task builds its own."""
    schedule: Schedule = Schedule()
    """The learning-rate schedule, unless the task builds its own."""
    gradient_accumulation: GradientAccumulation = GradientAccumulation()
    """Accumulating and clipping gradients."""
    mixed_precision: Annotated[MixedPrecision | None, Switchable] = None
    """Training in 16 bits. It is off unless you give `true`, a type or a block."""
    phases: Annotated[Phases | None, Switchable] = None
    """Phase training, which predicts some gradients. It is off unless you give `true` or a block."""

    @model_validator(mode="before")
    @classmethod
    def _adopt_phase_settings(cls, value: Any) -> Any:
        """A PhaseTrainingConfig's own rate, epochs and batch size count where they were given."""
        phases = value.get("phases") if isinstance(value, dict) else None
        if not isinstance(phases, PhaseTrainingConfig):
            return value
        shared = phases.model_dump(exclude_unset=True, exclude=set(Phases.model_fields))
        for name, setting in shared.items():
            if value.get(name, setting) != setting:
                raise ValueError(f"{name} is {value[name]} here and {setting} in phases. Give it once")
        return {**value, **shared, "phases": phases.model_dump(include=set(Phases.model_fields))}

    @property
    def evaluations(self) -> int:
        return self.epochs * self.evaluations_per_epoch

    def epoch_at(self, step: int) -> float:
        return epoch_at(step, self.evaluations_per_epoch)

    def examples_used(self, examples: int) -> int:
        return examples - examples % self.batch_size if self.drop_last else examples

    def batches_in(self, examples: int) -> int:
        return -(-self.examples_used(examples) // self.batch_size)

    def warmup_problem(self, steps_per_epoch: int | None = None) -> str | None:
        """Why the warm-up does not fit into the training, if that can be told."""
        steps_per_epoch = steps_per_epoch or self.steps_per_epoch
        if self.schedule.warmup_epochs > self.epochs:
            return f"warmup_epochs ({self.schedule.warmup_epochs:g}) is longer than epochs ({self.epochs})"
        if steps_per_epoch and self.schedule.warmup_steps > steps_per_epoch * self.epochs:
            total = steps_per_epoch * self.epochs
            return f"warmup_steps ({self.schedule.warmup_steps}) is longer than the training ({total} updates)"
        return None

    @model_validator(mode="after")
    def _warmup_fits(self, info: ValidationInfo) -> Self:
        if info.context != ANY_LENGTH and (problem := self.warmup_problem()):
            raise conflict(f"{problem}. Shorten the warm-up or train for longer")
        return self

    @model_validator(mode="after")
    def _can_be_sharded(self) -> Self:
        accumulation = self.gradient_accumulation
        for is_used, setting, reason in (
            (self.ema_decay, "ema_decay", "which swaps whole weights"),
            (self.phases, "phases", "which predicts whole gradients"),
            (accumulation.log_gradient_stats, "log_gradient_stats", "which reads whole gradients"),
            (
                not accumulation.zero_gradients_after_update,
                "zero_gradients_after_update: false",
                "which keeps whole gradients",
            ),
            (self.channels_last, "channels_last", "since torch shards only contiguous weights"),
            (self.compile, "compile", "whose graph cannot span the gathering of weights"),
        ):
            if is_used and self.strategy == "fsdp":
                raise conflict(f"strategy: fsdp does not work with {setting}, {reason}. Delete one of the two")
        return self
