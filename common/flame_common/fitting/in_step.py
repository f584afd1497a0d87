"""Fitting several models in the same sums, although each is written as if it were alone."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from flame_common.computations.together import Together, own_part
from flame_common.protocol.requests import Ask, SumRequest
from flame_common.protocol.sums import Totals

T = TypeVar("T")


def in_step(fits: Sequence[Callable[[Ask], T]], ask: Ask) -> list[T]:
    """Each fit has a thread to wait in. They take turns, so timing changes nothing."""
    asked: SimpleQueue[SumRequest | None] = SimpleQueue()
    replies = [SimpleQueue[Totals | BaseException]() for _ in fits]
    waiting: dict[int, SumRequest] = {}

    def run(model: int) -> T:
        def own_ask(request: SumRequest) -> Totals:
            asked.put(request)
            if isinstance(reply := replies[model].get(), BaseException):
                raise reply
            return reply

        try:
            return fits[model](own_ask)
        finally:
            asked.put(None)

    def await_request(model: int) -> None:
        if request := asked.get():
            waiting[model] = request

    with ThreadPoolExecutor(len(fits)) as pool:
        results, kind = [], None
        for model in range(len(fits)):
            results.append(pool.submit(run, model))
            await_request(model)
        while waiting:
            # A model that has moved on to its next stage waits there for the others.
            kinds = [type(request) for request in waiting.values()]
            kind = kind if kind in kinds else kinds[0]
            group = {
                model: waiting.pop(model)
                for model in sorted(waiting)
                if type(waiting[model]) is kind
            }
            outcomes: dict[int, Totals | BaseException]
            try:
                totals = ask(Together.of(group))
                outcomes = {model: own_part(model, totals) for model in group}
            except BaseException as error:  # each fit decides whether it can go on
                outcomes = dict.fromkeys(group, error)
            for model, outcome in outcomes.items():
                replies[model].put(outcome)
                await_request(model)
        return [result.result() for result in results]
