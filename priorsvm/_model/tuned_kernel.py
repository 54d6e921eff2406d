"""The kernel of a tuned model's `best_estimator_`."""

from __future__ import annotations

from dataclasses import replace

from priorsvm._data.encoder import Encoder
from priorsvm._model.fit_input import FitInput
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel


class TunedKernel(Kernel):
    """What tuning learned: soft boxes with their prior mean, and the encoder that they read.

    With the encoder, it means the same on any other rows. Unordered classes have a kernel each.
    """

    def __init__(self, encoder: Encoder, kernels: list[Kernel], stated: list[str]) -> None:
        self.encoder = encoder
        self.kernels = kernels
        self.stated = stated  # the knowledge that is built in

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return "<tuned soft boxes>"

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return {}  # there is nothing to set, and too much to print

    def __sklearn_clone__(self) -> TunedKernel:
        return self  # it is never changed

    def check(self, stated: list[str], is_supported: bool) -> None:
        if not is_supported:
            self._with_numeric_params(1.0, 0)
        if stated != self.stated:
            raise InputError(
                "This kernel was tuned with other beliefs or monotonic constraints, another kind "
                "of target or, without probabilities, other costs in regions. They are built into "
                "it. To change them, tune again, or set kernel=Boxes()."
            )

    def encoder_for(self, data: FitInput, impute: bool) -> Encoder:
        """Its encoder, if the rows are of the kind that it was tuned on."""
        encoder, table, n_classes = self.encoder, data.table.features, len(data.labels.classes)
        is_alike = table.columns == encoder.columns and {*table.categories} == {*encoder.categories}
        is_alike &= table.schema.time_types.keys() == encoder.time_types.keys()
        if not is_alike or len(self.kernels) != (n_classes if data.labels.is_nominal else 1):
            raise InputError(
                "This kernel was tuned on other columns or classes. Tune again on these rows."
            )
        encoder.warn_of_unknown_categories(table)
        return replace(encoder, roles=data.roles, impute=impute)

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        raise InputError(
            "A tuned kernel works only by itself, in PriorSVC or PriorSVR, on rows in memory. For "
            "the kernel as a function of encoded rows, use expansion_.kernel."
        )
