from priorsvm.schemes._base import Scheme


class Original(Scheme):
    """The original SVM, equation (3): every row has weight 1. It tends to the Bayes rule f_c."""
