"""From an estimator's kernel arguments to a kernel."""

from collections.abc import Callable
from typing import Any

from priorsvm._data.checks import check_choice
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._custom import Custom
from priorsvm.kernels._families import Gaussian, Laplacian, Linear, Polynomial, Spline
from priorsvm.kernels._regional import Regional

KernelLike = str | Kernel | Callable[[Any, Any], Any]


def is_precomputed(kernel: KernelLike) -> bool:
    """Whether X will be the kernel's matrix, and not rows."""
    return isinstance(kernel, str) and kernel == "precomputed"


def as_kernel(
    kernel: KernelLike, gamma: float | str = "scale", degree: int = 3, coef0: float = 0.0
) -> Kernel:
    """The kernel that an estimator's four kernel arguments describe."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type):
        raise InputError(f"kernel is the class {kernel.__name__}. Call it: {kernel.__name__}().")
    if callable(kernel):
        return Custom(kernel)
    if is_precomputed(kernel):
        raise InputError(
            'kernel="precomputed" works in PriorSVC and PriorSVR, on a matrix in memory. '
            "Tune it with scikit-learn's GridSearchCV."
        )
    named = {
        "rbf": Gaussian(gamma),
        "linear": Linear(),
        "poly": Polynomial(degree, gamma, coef0),
        "laplacian": Laplacian(gamma),
        "spline": Spline(),
        "region": Regional(gamma),
    }
    return named[check_choice("kernel, unless a Kernel or a function,", kernel, list(named))]
