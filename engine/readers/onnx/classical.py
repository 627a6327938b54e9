"""ONNX's operators for trees, support vector machines and linear models, whose attributes hold what they learnt."""

from collections.abc import Iterable

_LEARNT = tuple(f"ai.onnx.ml.{kind}" for kind in ("TreeEnsemble", "SVM", "Linear", "Scaler", "Imputer"))


def not_listed(operators: Iterable[str]) -> dict[str, str]:
    """Return a checkpoint's `unopened`, for those of its operators whose numbers are not among its tensors."""
    reason = "What this operator has learnt is in its attributes, and not stored as tensors."
    return {operator: reason for operator in operators if operator.startswith(_LEARNT)}
