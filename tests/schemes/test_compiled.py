"""The flat form of a scheme."""

from priorsvm.schemes import Lin, Monotone, Utility
from priorsvm.schemes._compiled import compile_scheme


def test_a_sum_with_a_compiled_scheme_stays_flat():
    first, second = Utility("x0 > 0", fn_cost=2) + Monotone("x0"), Lin(fp_cost=3)
    total, expected = compile_scheme(first) + second, compile_scheme(first + second)
    assert total.terms == expected.terms
    assert total.describe("ill", "well") == expected.describe("ill", "well")
