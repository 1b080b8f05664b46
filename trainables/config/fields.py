"""Field types that read values as people write them, and refuse what would lose information."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_DECIMAL = re.compile(rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 100


def parse_number(text: str) -> int | float | None:
    """The number that `text` spells (`5e-4`, `.001`, `1_000`), or None."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if len(text) > _LONGEST_NUMBER:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else None


def number_typo(text: str) -> str | None:
    """What is wrong with text that was plainly meant as one number or several."""
    if re.fullmatch(r"\s*[-+]?\d+(,\d+)+(\.\d+)?([eE][-+]?\d+)?\s*", text):
        return f"{text!r} has a comma in a number. Write decimals with a point (0.001), and a list in brackets"
    words = text.replace(",", " ").replace(";", " ").split()
    if len(words) > 1 and all(parse_number(word) is not None for word in words):
        return f"{text!r} is several numbers in one value. Put commas between them, in brackets: [{', '.join(words)}]"
    return None


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them when none is near."""
    names = sorted(set(known))
    by_lower_case = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(word)[:100].lower(), by_lower_case, n=1, cutoff=0.6)
    if near:
        return f"Did you mean `{by_lower_case[near[0]]}`?"
    return f"Valid names: {', '.join(names)}." if names else "There are none to choose from."


def as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"needs a number, not {str(value).lower()}")
    if not isinstance(value, str):
        return value
    number = parse_number(value)
    if number is None:
        raise ValueError(number_typo(value) or f"needs a number, not {value!r}")
    return number


def one_of(*words: str, **synonyms: str) -> BeforeValidator:
    """Accepts `words` in any letter case, and the other spellings in `synonyms`."""

    def read(value: Any) -> str:
        word = str(value).strip().lower().replace("-", "_")
        word = synonyms.get(word, word)
        if word not in words:
            raise ValueError(f"{value!r} is not one of {', '.join(words)}. {suggestion(word, words)}")
        return word

    return BeforeValidator(read)


def as_switch(value: Any) -> bool | None:
    """True or False if `value` is a way of writing on or off."""
    if isinstance(value, str):
        return {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def conflict(message: str) -> PydanticCustomError:
    """An error between fields, each of which is valid alone. A sweep leaves such combinations out."""
    return PydanticCustomError("conflict", "{message}", {"message": message})


Numeric = BeforeValidator(as_number)
Count = Annotated[int, Field(ge=0, lt=2**63), Numeric]
PositiveCount = Annotated[int, Field(ge=1, lt=2**63), Numeric]
NonNegative = Annotated[float, Field(ge=0), Numeric]
Positive = Annotated[float, Field(gt=0), Numeric]
BelowOne = Annotated[float, Field(ge=0, lt=1), Numeric]


class Block(BaseModel):
    """A group of settings, with no room for unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    short_for: ClassVar[str | None] = None  # the field that a bare value in place of the block sets

    @classmethod
    def expand(cls, value: Any) -> Any:
        """The block that a shorthand, or an empty block, stands for."""
        if value is None:
            return {}
        if cls.short_for and not isinstance(value, dict | list | BaseModel):
            return {cls.short_for: value}
        return value

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return cls.expand(value)


def _off_or_block(value: Any) -> Any:
    switch = as_switch(value)
    return value if switch is None else ({} if switch else None)


Switchable = BeforeValidator(_off_or_block)
"""For an optional block: `false` is None, and `true` is the block's defaults."""


def _auto_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


Auto = BeforeValidator(_auto_is_none)
