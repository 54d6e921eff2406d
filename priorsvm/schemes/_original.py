from priorsvm.schemes._base import Sample, Scheme


class Original(Scheme):
    """The original SVM, equation (3): every row has weight 1. It tends to the Bayes rule f_c."""

    def weights(self, sample: Sample) -> float:
        return 1.0

    def _in_words(self, positive: str, negative: str) -> list[str]:
        return []
