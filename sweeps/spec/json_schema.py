"""The sweep file's JSON Schema, for editors."""

from typing import Any, get_args

from sweeps.spec.distributions import Scale
from sweeps.spec.metric import Metric
from sweeps.spec.reading.validation import block_in
from sweeps.spec.schema import IGNORED_KEYS, SweepFile
from sweeps.spec.space.distribution_reader import KEYS_OF
from trainables.config.fields import Block
from trainables.config.training import TrainingConfig

Schema = dict[str, Any]
_NUMBER, _SWITCH = {"type": "number"}, {"type": "boolean"}
_AUTO = ("cpus_per_worker", "gpus_per_worker", "max_concurrent")
_PARAMETERS = {"type": ["object", "null"], "additionalProperties": {"$ref": "#/$defs/parameter"}}
_DISTRIBUTION = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "distribution": {"enum": list(KEYS_OF)},
        "value": {},
        "values": {"type": "array", "minItems": 1},
        "probabilities": {"type": "array", "items": _NUMBER},
        **dict.fromkeys(("around", "spread", "min", "max", "q", "mu", "sigma", "a", "b"), _NUMBER),
        "scale": {"enum": list(get_args(Scale))},
        "when": {"type": "object", "description": "The values of other parameters under which this one applies."},
        "parameters": _PARAMETERS,
    },
}


def _block(model: type[Block]) -> Schema:
    generated = model.model_json_schema()
    properties = {}
    for name, field in model.model_fields.items():
        schema = {key: value for key, value in generated["properties"][name].items() if key != "title"}
        inner = TrainingConfig if name == "training" else block_in(field.annotation)
        if inner:
            block = _block(inner)
            forms = [block, {"type": "null"}, *([_SWITCH] if field.default is None and name != "sampler" else [])]
            forms += [block["properties"][inner.short_for]] if inner.short_for else []
            schema = {"description": field.description, "anyOf": forms}
        elif name == "metrics":
            listed = {"type": "array", "items": {"anyOf": [_block(Metric), {"type": "string"}]}}
            schema = {"description": field.description, **listed, "minItems": 2, "maxItems": 4}
        elif name in _AUTO or (model, name) == (TrainingConfig, "num_workers"):
            schema["anyOf"].append({"const": "auto"})
        elif name in ("time_budget", "trial_timeout", "command"):
            schema["anyOf"] += [{"type": "string"}, *([{"type": "array"}] if name == "command" else [])]
        elif name in ("baseline", "require", "constraints", "depends_on", "warm_start", "loggers"):
            schema = {
                "description": field.description,
                "anyOf": [schema, _SWITCH if name == "baseline" else {"type": "string"}],
            }
        elif name == "parameters":
            schema = {"description": field.description, **_PARAMETERS}
        properties[name] = schema
    required = {"required": generated["required"]} if "required" in generated else {}
    return {"type": "object", "additionalProperties": False, "properties": properties, **required}


def json_schema() -> Schema:
    schema = _block(SweepFile)
    schema["properties"] |= {
        key: {"description": "A Weights & Biases key that is not acted on."} for key in IGNORED_KEYS
    }
    parameter = {"anyOf": [_DISTRIBUTION, {"not": {"type": "object"}}]}
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "ray-sweeps sweep file"}
    return heading | schema | {"$defs": {"parameter": parameter}}
