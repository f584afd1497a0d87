"""Fitting several models in the same sums, although each is written as if it were alone."""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from flame_common.computations.together import Together, own_part
from flame_common.protocol.requests import Ask, SumRequest
from flame_common.protocol.sums import Totals

T = TypeVar("T")


class InStep:
    """Each model has a thread to wait in. They take turns, so timing changes nothing."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._asked: SimpleQueue[SumRequest | None] = SimpleQueue()
        self._replies: dict[int, SimpleQueue[Totals | BaseException]] = {}

    def ask_for(self, model: int) -> Ask:
        """It works only inside that model's step."""
        return partial(self._ask_for, model)

    def _ask_for(self, model: int, request: SumRequest) -> Totals:
        self._asked.put(request)
        if isinstance(reply := self._replies[model].get(), BaseException):
            raise reply
        return reply

    def run(self, steps: Mapping[int, Callable[[], T]]) -> dict[int, T]:
        self._asked, self._replies = SimpleQueue(), {model: SimpleQueue() for model in steps}
        waiting: dict[int, SumRequest] = {}

        def take(step: Callable[[], T]) -> T:
            try:
                return step()
            finally:
                self._asked.put(None)

        def await_request(model: int) -> None:
            if request := self._asked.get():
                waiting[model] = request

        with ThreadPoolExecutor(len(steps)) as pool:
            try:
                results = {}
                for model, step in steps.items():
                    results[model] = pool.submit(take, step)
                    await_request(model)
                while waiting:
                    for model, reply in self._answer(waiting).items():
                        self._replies[model].put(reply)
                        await_request(model)
            finally:  # or after Ctrl-C the pool would wait for its threads for ever
                for replies in self._replies.values():
                    replies.put(CancelledError())
        return {model: result.result() for model, result in results.items()}

    def _answer(self, waiting: dict[int, SumRequest]) -> Mapping[int, Totals | BaseException]:
        """Take the requests of one kind from those that wait."""
        kind = type(waiting[min(waiting)])
        models = [model for model in sorted(waiting) if type(waiting[model]) is kind]
        try:
            totals = self._ask(Together.of({model: waiting.pop(model) for model in models}))
        except Exception as error:  # each fit decides whether it can go on
            return dict.fromkeys(models, error)
        return {model: own_part(model, totals) for model in models}
