"""What a job of several ranks needs under every back end."""

from sweeps.messages import Completed, Failed, Message, Report, Tested

SECONDS_TO_FOLLOW = 1  # after one rank has failed, the others have so long to say why


def torchrun_variables(rank: int, ranks: int, local_rank: int, local_ranks: int, node_rank: int) -> dict[str, str]:
    variables = {"RANK": rank, "LOCAL_RANK": local_rank, "NODE_RANK": node_rank}
    return {
        name: str(value) for name, value in (variables | {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": local_ranks}).items()
    }


def one_ending(closing: list[tuple[int, Message]], stopped: bool) -> list[Message]:
    """Merges the ranks' last messages. A rank that only lost its link to another does not know the cause."""
    failures = sorted(
        ((each.failure.message.startswith("rank "), rank, each) for rank, each in closing if isinstance(each, Failed)),
        key=lambda each: each[:2],
    )
    others = [each for _, each in closing if not isinstance(each, Failed)]
    succeeded = any(isinstance(each, Report | Completed | Tested) for each in others)
    return others + ([] if stopped or succeeded else [each for _, _, each in failures[:1]])
