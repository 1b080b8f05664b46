"""What a metric's name says about it."""

import re
from typing import NamedTuple

_HELD_OUT = re.compile(r"(^|[^a-z])(val|valid|validation|eval|dev|map)([^a-z]|$)")
_TEST = re.compile(r"(^|[^a-z])test")
_RETURN = re.compile(r"return|reward|ep_rew")
_HIGHER = re.compile(
    r"acc(?!um)|top_?1|f1|auc|auroc|bleu|rouge|(iou|dice)(?!s)|(^|[^a-z])(map|r2)([^a-z]|$)|psnr|ssim|pearson|spearman"
    r"|score"
)
_LOWER = re.compile(
    r"loss|err|ppl|perplexity|brier|distance"
    r"|(^|[^a-z])(r?msl?e|mae|[sw]?mape|mase|crps|nll|wer|cer|ece|bpb|bpc|fid|kid|lpips)([^a-z]|$)"
)
_NO_SCORE = re.compile(
    r"runtime|per_second|time|step|epoch|tokens$|token_acc|length|best|top_?5|scal|weight|smooth|_every|interval|_std"
)


class Likelihood(NamedTuple):
    """Sorts the likeliest metric to tune for last."""

    is_score: bool
    is_validation: bool
    is_not_test: bool
    is_higher_better: bool
    """A task's own measure, such as accuracy, says more than its loss."""
    is_return: bool


def likelihood(name: str) -> Likelihood:
    name = name.lower()
    is_return = bool(_RETURN.search(name))
    is_lower = bool(_LOWER.search(name))
    is_higher = bool(is_return or _HIGHER.search(name)) and not is_lower
    is_score = (is_higher or is_lower) and not _NO_SCORE.search(name)
    is_validation = is_score and bool(is_return or _HELD_OUT.search(name) or _TEST.search(name))
    return Likelihood(is_score, is_validation, not _TEST.search(name), is_higher, is_return)
