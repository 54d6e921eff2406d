"""What numba is set to do. Only asking imports it."""

from functools import cache


@cache
def compiles() -> bool:
    """False under NUMBA_DISABLE_JIT, where compiled functions run as plain Python."""
    import numba

    return not numba.config.DISABLE_JIT


@cache
def register_bytes() -> int:
    """The width of a vector in compiled code. LLVM splits it where registers are narrower.

    numba files cached code under its target's features, which need not be this processor's. The
    width depends on those features alone, so all the code in one cache has the same.
    """
    if "+avx512f" in _target_features():
        return 64
    return 32


def _target_features() -> list[str]:
    import numba
    from llvmlite import binding

    if numba.config.CPU_FEATURES is not None:  # NUMBA_CPU_NAME=generic sets it too, to nothing
        return numba.config.CPU_FEATURES.split(",")
    if not numba.config.ENABLE_AVX:
        return []
    try:
        return binding.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot tell on this platform
        return []
