"""What happens around the loop's updates and evaluations."""

from typing import Any


class Hook:
    """Between an evaluation and the next update, the model holds the weights that were scored. So those are what a
    checkpoint saves, and what a resumed trial starts from."""

    def before_training(self) -> None:
        """Called at the start of each stretch between two evaluations."""

    def after_update(self) -> None:
        pass

    def before_scoring(self) -> None:
        pass

    def after_scoring(self, metrics: dict[str, float]) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
