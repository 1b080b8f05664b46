"""Which parts of a model are sharded as one. A block's weights are gathered only while it runs."""

from collections import Counter
from collections.abc import Iterator

from torch import nn

_LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _members(module: nn.Module, most: float) -> Iterator[nn.Module]:
    """The members of the outermost lists of layers. One with more than `most` weights is split up as well."""
    for child in module.children():
        is_member = isinstance(module, _LISTS) and not isinstance(child, nn.ModuleList | nn.ModuleDict)
        if not is_member or _size(child) > most:
            yield from _members(child, most)
        if is_member:
            yield child


def choose_blocks(model: nn.Module) -> list[nn.Module]:
    """Inner ones come first. What is in no block, such as tied embeddings, is gathered for a whole pass."""
    uses = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))

    def owns_its_weights(block: nn.Module) -> bool:
        inside = Counter(weight for _, weight in block.named_parameters(remove_duplicate=False))
        return bool(inside) and all(uses[weight] == count for weight, count in inside.items())

    members = list(filter(owns_its_weights, _members(model, _size(model) / 2)))
    return members or list(filter(owns_its_weights, model.children()))


def why_not_shardable(model: nn.Module) -> str | None:
    for name, module in model.named_modules():
        if getattr(module, "sparse", False) is True:
            return f"`{name}` has sparse gradients. Make it dense"
    for name, weight in model.named_parameters():
        if nn.parameter.is_lazy(weight):
            return f"`{name}` is lazy, and has no size yet. Run a batch through the model in build_model"
        if type(weight) is not nn.Parameter or not weight.is_floating_point():
            return f"`{name}` is a {type(weight).__name__} of {weight.dtype}. Do not quantize the model"
        if not weight.ndim:
            return f"`{name}` is a scalar. Give it the shape (1,)"
    return None
