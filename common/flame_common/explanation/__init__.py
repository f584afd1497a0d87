"""SHAP explanations of the fused model, in the user's own columns."""

from flame_common.explanation.explainer import Explainer
from flame_common.explanation.result import Explanation

__all__ = ["Explainer", "Explanation"]
