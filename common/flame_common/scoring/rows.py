"""What scored rows have in common, whatever their outcome."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flame_common.numerics.counts import patient_weights
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Answer, SumRequest
from flame_common.protocol.sums import Totals


class ScoredRows(ABC):
    patients: NDArray[np.intp]
    rows_a_patient: float  # the most that a patient's rows weigh in a noisy sum

    @cached_property
    def weights(self) -> Floats:
        return patient_weights(self.patients, self.rows_a_patient)

    @abstractmethod
    def answer(self, request: SumRequest) -> Answer: ...

    def ask(self, request: SumRequest) -> Totals:
        """The `Ask` of rows that are at hand, which need no noise."""
        return {name: np.asarray(sums, np.float64) for name, sums in self.answer(request).items()}
