"""Mixed precision: which type runs, and float16's loss scale."""

from pathlib import Path

import torch

from trainables.config.training import MixedPrecision
from trainables.failures import Diverged


def choose_dtype(settings: MixedPrecision | None, device: torch.device) -> torch.dtype:
    if settings is None:
        return torch.float32
    if settings.dtype != "auto":
        return torch.bfloat16 if settings.dtype == "bfloat16" else torch.float16
    if device.type == "cpu":
        return torch.bfloat16 if cpu_has_bfloat16() else torch.float32
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def cpu_has_bfloat16() -> bool:
    """Without instructions for it, bfloat16 is several times slower than float32."""
    if not hasattr(torch.cpu, "get_capabilities"):  # older releases of torch
        flags = Path("/proc/cpuinfo")
        return flags.exists() and "bf16" in flags.read_text()
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class LossScale:
    """torch.amp.GradScaler has no limits, and does not say whether it skipped an update."""

    def __init__(self, settings: MixedPrecision, notices: list[str]) -> None:
        self._settings, self._notices = settings, notices
        self.scale, self.overflows, self._calm_updates = settings.initial_loss_scale, 0, 0

    def after_overflow(self) -> None:
        if self.scale <= self._settings.min_loss_scale:
            raise Diverged(f"the float16 gradient overflowed at min_loss_scale ({self.scale:g})")
        self.overflows += 1
        self._change(max(self.scale / self._settings.scale_factor, self._settings.min_loss_scale))

    def after_update(self) -> None:
        self._calm_updates += 1
        if self._calm_updates >= self._settings.scale_window:
            self._change(min(self.scale * self._settings.scale_factor, self._settings.max_loss_scale))

    def _change(self, scale: float) -> None:
        self._calm_updates = 0
        if self._settings.dynamic_loss_scaling and scale != self.scale:
            if self._settings.verbose:
                self._notices.append(
                    f"The loss scale went from {self.scale:g} to {scale:g}, with {self.overflows} overflows so far."
                )
            self.scale = scale

    def state_dict(self) -> dict[str, float]:
        return {"scale": self.scale, "overflows": self.overflows, "calm_updates": self._calm_updates}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.scale = state["scale"]
        self.overflows = int(state["overflows"])
        self._calm_updates = int(state["calm_updates"])
