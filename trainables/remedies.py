"""What to do about errors of torch whose cause is known."""

import contextlib
import re
from collections.abc import Iterator

_REMEDY = "Remedy: "
OUTSIDE_ITS_BLOCK = (
    "under strategy: fsdp, a block's weights are whole only inside its forward. Use them only there, or define "
    "shard(model, mesh) and leave that block out. For a penalty on the weights, use weight_decay."
)
OUT_OF_MEMORY = (
    f"{_REMEDY}lower batch_size and raise gradient_accumulation to match, set training.mixed_precision, checkpoint "
    "the model's activations, or shard it with training.strategy: fsdp and more resources.workers."
)
SHARED_MEMORY_FULL = r"</torch_\d|out of shared memory"
_KNOWN = {
    SHARED_MEMORY_FULL: "the loaders' batches do not fit in /dev/shm. Lower num_workers, or raise Docker's --shm-size.",
    "mixed torch.Tensor and DTensor": OUTSIDE_ITS_BLOCK,
    "view size is not compatible with input tensor": "call .reshape() in place of .view(), as channels_last needs.",
    "Expected more than 1 value per channel": (
        "BatchNorm got a batch of one example. Set training.drop_last to leave out the short last batch. "
        "On several workers, each needs two examples of every batch."
    ),
    "mark a variable ready only once|marked as ready twice": (
        "reentrant activation checkpointing does not work on several workers. Pass use_reentrant=False to "
        "checkpoint(), or in the gradient_checkpointing_kwargs of gradient_checkpointing_enable()."
    ),
    "stack expects each tensor to be equal size|each element in list of batch should be of equal size": (
        "if the examples differ in size, define collate(examples) to pad them."
    ),
    "default_collate: batch must contain": "have the dataset give tensors, or define collate(examples).",
    "(same dtype|expected scalar type|Input type|[Ff]ound dtype).*[Dd]ouble": (
        "NumPy and pandas give float64, and the model has float32. Call .float() on the data."
    ),
    "Expected all tensors to be on the same device": (
        "the loop moves only the model and the batch. Make other tensors on the batch's device, or register them as "
        "buffers of the model."
    ),
    "backward through the graph a second time": "a tensor is kept from one batch to the next. Call .detach() on it.",
    r"Target -?\d+ is out of bounds": "labels must run from 0 to one less than the model's number of outputs.",
    "unsafe to autocast": "use binary_cross_entropy_with_logits, or turn training.mixed_precision off.",
    "unsupported ScalarType BFloat16": "under mixed precision, call .float() before .numpy().",
    "does not support sparse gradients": "set training.optimizer to sgd, or return a SparseAdam from build_optimizer.",
}


def _known(text: str) -> str | None:
    return next((_REMEDY + remedy for pattern, remedy in _KNOWN.items() if re.search(pattern, text)), None)


def remedy_for(error: BaseException, text: str) -> str | None:
    notes = getattr(error, "__notes__", ())
    return _known(text) or next((each for each in notes if isinstance(each, str) and each.startswith(_REMEDY)), None)


@contextlib.contextmanager
def remedy_if_unknown(remedy: str | None = None) -> Iterator[None]:
    """Notes the remedy on an error, where Python's own traceback shows it."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(Exception):  # an error may have no text
            note = _known(str(error)) or (remedy and _REMEDY + remedy)
            if note and note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        raise
