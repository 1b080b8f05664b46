"""One parameter's block, with Weights & Biases' names and meanings, as a distribution."""

import json
import math
from collections.abc import Callable
from typing import Any, get_args

from sweeps.spec.distributions import AROUND_KEYS, DISTRIBUTION_KEYS, Around, Choice, Distribution, Range, Scale
from sweeps.spec.reading.document import Document
from sweeps.spec.reading.yaml_reader import Location
from trainables.config.fields import as_number, suggestion

Convert = Callable[[Any, Location], Any]

_BOUNDS, _NORMAL = ("min", "max"), ("mu", "sigma")
_ROUNDABLE = {
    "uniform": _BOUNDS,
    "log_uniform": _BOUNDS,
    "log_uniform_values": _BOUNDS,
    "normal": _NORMAL,
    "log_normal": _NORMAL,
    "beta": ("a", "b"),
}
KEYS_OF = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _BOUNDS,
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
    **_ROUNDABLE,
    **{f"q_{name}": (*keys, "q") for name, keys in _ROUNDABLE.items()},
}
_DEFAULTS = {"mu": 0.0, "sigma": 1.0, "q": 1, "a": 1.0, "b": 1.0}
_LARGEST_EXPONENT = 700
_LARGEST_NUMBER = 1e300
_FACTOR = 10.0


class DistributionReader:
    def __init__(self, document: Document, at: Location, convert: Convert) -> None:
        self._document, self._at, self._convert = document, at, convert

    def read(self, written: Any) -> Distribution:
        if isinstance(written, list):
            return self._choice(written, self._at, None)
        if written is None and getattr(self._document.sources.get(self._at), "text", None) == "":
            raise self._document.error(self._at, "this parameter has no value. Give one, or indent its keys under it")
        if not isinstance(written, dict):
            return Choice((self._convert(written, self._at),))
        self._block = {key: value for key, value in written.items() if key != "when"}
        name = self._name()
        if name == "around":
            return self._around()
        for key in self._block.keys() - {"distribution", *KEYS_OF[name]}:
            takes = f"q_{name} does" if key == "q" and name in _ROUNDABLE else f"It takes {' and '.join(KEYS_OF[name])}"
            raise self._error(key, f"the distribution {name} does not take `{key}`. {takes}")
        for key in set(KEYS_OF[name]) - {"probabilities", *_DEFAULTS, *self._block}:
            raise self._document.error(self._at, f"the distribution {name} needs `{key}`. Add it")
        if name == "constant":
            return Choice((self._convert(self._block["value"], (*self._at, "value")),))
        if name.startswith("categorical"):
            if not isinstance(self._block["values"], list):
                raise self._error("values", f"this needs a list, not {self._block['values']!r}. Did you mean `value`?")
            return self._choice(self._block["values"], (*self._at, "values"), self._block.get("probabilities"))
        return self._range(name)

    def _error(self, key: str, message: str) -> Exception:
        return self._document.error((*self._at, key), message)

    def _name(self) -> str:
        block, keys = self._block, (*DISTRIBUTION_KEYS, "when", "parameters")
        for key in block:
            if key not in keys:
                hint = suggestion(key, keys)
                raise self._error(
                    key, f"unknown key. {hint} If `{key}` is a parameter of its own, indent it like its neighbours"
                )
        if "around" in block:
            return "around"
        if "distribution" in block:
            name = str(block["distribution"]).strip().lower().replace("-", "_")
            if name not in KEYS_OF:
                hint = suggestion("log_uniform_values" if name == "loguniform" else name, KEYS_OF)
                raise self._error("distribution", f"{block['distribution']!r} is not a distribution. {hint}")
            return name
        if "value" in block or "values" in block:
            return "constant" if "value" in block else "categorical"
        if "min" in block and "max" in block:
            return "int_uniform" if all(isinstance(self._number(key), int) for key in _BOUNDS) else "uniform"
        raise self._document.error(
            self._at, "give `around`, `value`, `values`, both `min` and `max`, or a `distribution`"
        )

    def _number(self, key: str, value: Any = ...) -> float:
        try:
            number = as_number(self._block.get(key, _DEFAULTS.get(key)) if value is ... else value)
        except ValueError as error:
            raise self._error(key, str(error)) from None
        if not isinstance(number, int | float) or not abs(number) < _LARGEST_NUMBER:
            raise self._error(key, f"needs a finite number, not {number!r}")
        return number

    def _choice(self, written: list[Any], at: Location, probabilities: Any) -> Choice:
        if not written:
            raise self._document.error(at, "the list is empty. Give at least one value")
        values = [self._convert(value, (*at, index)) for index, value in enumerate(written)]
        weights = [1.0] * len(values)
        if probabilities is not None:
            if not isinstance(probabilities, list) or len(probabilities) != len(values):
                raise self._error("probabilities", f"give a list with one number for each of the {len(values)} values")
            weights = [self._number("probabilities", each) for each in probabilities]
            if min(weights) < 0 or not math.isclose(sum(weights), 1, abs_tol=1e-6):
                raise self._error(
                    "probabilities", f"these add up to {sum(weights):g}. Make them add up to 1, with none below 0"
                )
        distinct: dict[str, tuple[Any, float]] = {}
        for value, weight in zip(values, weights, strict=True):
            key = json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, sort_keys=True)
            if weight:
                distinct[key] = value, weight + distinct.get(key, (None, 0.0))[1]
        kept, weights_kept = zip(*distinct.values(), strict=True)
        return Choice(kept, None if probabilities is None else weights_kept)

    def _q(self) -> float:
        if (q := self._number("q")) < 1 / _LARGEST_NUMBER**0.1:
            raise self._error("q", f"must be above 0, not {q:g}")
        return int(q) if q == int(q) else q

    def _around(self) -> Around:
        block = self._block
        for key in block.keys() - set(AROUND_KEYS):
            raise self._error(key, f"`around` does not take `{key}`. It takes {', '.join(AROUND_KEYS[1:])}")
        centre = self._number("around", self._convert(self._number("around"), (*self._at, "around")))
        low, high = (self._number(key) if key in block else sign * math.inf for key, sign in (("min", -1), ("max", 1)))
        if not low <= centre <= high:
            limit = f"below `min` ({low:g})" if centre < low else f"above `max` ({high:g})"
            raise self._error("around", f"{centre:g} lies outside its limits, {limit}. Change either")
        scale = self._scale(centre)
        q = self._q() if "q" in block else 1 if isinstance(centre, int) else None
        if q and scale != "linear":  # rounding must not leave the scale
            low, high = max(low, q), min(high, 1 - q / 2) if scale == "logit" else high
        spread = self._spread(scale, centre, high - low)
        around = Around(low=low, high=high, q=q, centre=centre, scale=scale, spread=spread)
        if not around.holds(centre):
            problem = f"is no multiple of q ({q:g}). Change either" if q else "is too large or too small. Change it"
            raise self._error("around", f"{centre:g} {problem}")
        return around

    def _scale(self, centre: float) -> Scale:
        scale = str(self._block.get("scale", "log" if centre > 0 else "linear")).strip().lower()
        if scale not in (scales := get_args(Scale)):
            raise self._error("scale", f"{self._block['scale']!r} is not a scale. {suggestion(scale, scales)}")
        if (scale != "linear" and centre <= 0) or (scale == "logit" and centre >= 1):
            needed = "above 0" if scale == "log" else "between 0 and 1"
            remedy = "Give one, or use `scale: linear` with a `spread`"
            raise self._error("around", f"the {scale} scale needs a value {needed}, not {centre:g}. {remedy}")
        return scales[scales.index(scale)]

    def _spread(self, scale: Scale, centre: float, room: float) -> float:
        if "spread" in self._block:
            if (spread := self._number("spread")) <= (least := int(scale == "log")):
                kind = "a factor" if scale == "log" else "a distance"
                raise self._error("spread", f"on the {scale} scale this is {kind}, and must be above {least}")
            return spread
        if scale != "linear":
            return _FACTOR if scale == "log" else round(math.log(_FACTOR), 1)
        if not (centre or math.isfinite(room)):
            remedy = "Give a small value above 0, or use `scale: linear` with a `spread`, or with `min` and `max`"
            raise self._error("around", f"0 has no place on the log scale, and does not say how far to look. {remedy}")
        return (room if math.isfinite(room) else abs(centre)) or 1

    def _range(self, name: str) -> Range:
        q = self._q() if name.startswith("q_") else None
        family = name.removeprefix("q_")
        first, second = (self._number(key) for key in KEYS_OF[name][:2])
        if family == "beta":
            if min(first, second) <= 0:
                raise self._error("a", f"a ({first:g}) and b ({second:g}) must both be above 0")
            return Range("beta", 0, 1, (first, second), q)
        if family in ("normal", "log_normal"):
            if second <= 0:
                raise self._error("sigma", f"must be above 0, not {second:g}")
            if family == "normal":
                return Range("normal", shape=(first, second), q=q)
            if abs(first) + 7 * second > _LARGEST_EXPONENT / 2:
                raise self._error(
                    "mu", "mu and sigma describe the natural log of the value, and these overflow. Make them smaller"
                )
            return Range("log_normal", low=0, shape=(first, second), q=q)
        result = self._bounded(name, first, second, q)
        if q and (result.high - result.low) / q > 2**53:
            raise self._error("max", "the range holds too many steps to count. Narrow it")
        if result.size == 0:
            raise self._error(
                "q", f"no multiple of {q:g} lies between {result.low:g} and {result.high:g}. Make q smaller"
            )
        return result

    def _bounded(self, name: str, low: float, high: float, q: float | None) -> Range:
        if low > high:
            raise self._error("min", f"min ({low:g}) is above max ({high:g}). Swap them")
        if name == "int_uniform":
            if low != int(low) or high != int(high):
                raise self._error("min", f"int_uniform needs whole numbers, not {low:g} and {high:g}. Use uniform")
            return Range("int_uniform", int(low), int(high), q=1)
        if "log" not in name:
            return Range("uniform", float(low), float(high), q=q)
        if not name.endswith("_values"):
            remedy = f"Use {name}_values to give the values themselves"
            if max(-low, high) > _LARGEST_EXPONENT:
                raise self._error(
                    "max", f"the bounds of {name} are exponents, and {low:g} to {high:g} overflows. {remedy}"
                )
            exponents = (-high, -low) if name.startswith("inv_") else (low, high)
            ends = math.exp(exponents[0]), math.exp(exponents[1])
            if 0 < low <= high <= 1:
                sampled = f"{low:g} to {high:g} would sample {ends[0]:.5g} to {ends[1]:.4g}"
                raise self._error("distribution", f"the bounds of {name} are exponents, so {sampled}. {remedy}")
            low, high = ends
        if low <= 0:
            raise self._error(
                "min", f"{name} needs bounds above 0, not {low:g} and {high:g}. Raise min, or use uniform"
            )
        return Range("log_uniform", float(low), float(high), q=q)
