"""`Model`: an estimator's convex problem, to read, extend and solve."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from priorsvm._data.checks import listing, require_column
from priorsvm._data.ignored import column_name
from priorsvm._data.table import Table, TableLike, in_input_format
from priorsvm._expressions.formula import formula_features
from priorsvm._expressions.notation import Line, as_latex, as_text
from priorsvm._model.description import describe
from priorsvm._model.formulation import Formulation
from priorsvm._model.settings import check_C
from priorsvm._problem.constraints import UNNAMED, ConvexTerm, conflicting_names
from priorsvm._problem.definition import Problem, Solution
from priorsvm._progress import progress
from priorsvm._solvers.span import SolverCache, span_of
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.kernels._base import row_numbers
from priorsvm.kernels._expansion import VALUE, Functionals, require_derivative
from priorsvm.schemes._knowledge import addition_record

if TYPE_CHECKING:
    import cvxpy as cp

    from priorsvm._model.variables import ModelVariables
    from priorsvm._solvers.cvxpy_forms import PrimalForm


class Model:
    """The problem that `fit` would solve, open to additions. `formulate` makes one.

    F = m + f + b is the fitted score, where m is the prior mean from any beliefs, f a sum of kernel
    terms and b the intercept. It is larger for the positive class, and under the logistic loss it
    is the log-odds. In a regression it is the prediction, or with `log_target` its logarithm.
    `print(model)` shows the problem.

    Examples
    --------
    >>> from priorsvm import PriorSVC
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> model = PriorSVC(kernel="linear", C=100).formulate(X, y)
    >>> name = model.add(model.F([[1.2]]) >= 0)
    >>> model.solve().decision_function([[1], [2]]).round(3).tolist()
    [-1.0, 4.0]
    """

    _formulation: Formulation
    _make_estimator: Callable[[Formulation, Solution, float], Any] | None  # None within `extend`
    _cache: SolverCache
    _variables: ModelVariables
    _additions: dict[str, ConvexTerm]
    _is_refined = False  # whether the scheme's knowledge has seen a fit with the additions
    _solution: Solution | None = None
    _primal: PrimalForm | None = None

    def __init__(self) -> None:
        raise InputError("A Model comes from an estimator: PriorSVC(...).formulate(X, y).")

    @classmethod
    def _of(
        cls,
        formulation: Formulation,
        make_estimator: Callable[..., Any] | None,
        share: np.ndarray | float = 1.0,
    ) -> Model:
        """With the scheme's additions. In a fold, each row of the sample has a share of weight."""
        import cvxpy as cp

        from priorsvm._model.variables import ModelVariables

        training, C = formulation.training, formulation.settings.C
        model = object.__new__(cls)
        parameter = cp.Parameter(name="C", nonneg=True)
        model._formulation = replace(formulation, additions=(), C_parameter=parameter)
        model._formulation.set_C_parameter(C)
        model._cache = SolverCache()
        model._variables = ModelVariables(formulation)

        if formulation.settings.scheme.defining("extend"):
            model._extend(share)
        data, inverse = training.data, training.unique_rows.inverse
        model._make_estimator, model._additions = make_estimator, {}
        model._set_rows(data.table, data.y, data.total_weight, inverse)
        model._invalidate()
        return model

    def _extend(self, share: np.ndarray | float) -> None:
        """Let each scheme add to the formulation. It sees no row that the fit does not."""
        training = self._formulation.training
        data, inverse = training.data, training.unique_rows.inverse
        weight = training.to_input_rows(share * training.sample.weight)
        rows = np.flatnonzero(weight)
        self._make_estimator = None
        self._set_rows(data.table[rows], data.y[rows], weight[rows], inverse[rows])
        for scheme in self._formulation.settings.scheme.defining("extend"):
            self._additions = {}
            if scheme.extend(self) is not None:  # type: ignore[func-returns-value]
                raise InputError(f"{type(scheme).__name__}.extend must call model.add, not return.")
            new = ((scheme.get_name(), term) for term in self._additions.values())
            additions = (*self._formulation.additions, *new)
            self._formulation = replace(self._formulation, additions=additions)

    def _set_rows(self, X: Table, y: np.ndarray, weight: np.ndarray, inverse: np.ndarray) -> None:
        """`inverse` has each row's position in the sample."""
        self._X, self._y, self._weight = X, y, weight
        self._slack = self._variables.slack(inverse)

    def __copy__(self) -> Model:
        """A model to try other additions on. The two share the expressions made so far."""
        other = object.__new__(Model)
        vars(other).update(vars(self), _additions=dict(self._additions), _primal=None)
        return other

    def __deepcopy__(self, memo: object) -> Model:
        return self.__copy__()  # copies of cvxpy's objects would be mistaken for the originals

    def __reduce__(self) -> NoReturn:
        raise InputError("A Model cannot be pickled. Save the estimator that solve returns.")

    # The training rows

    @property
    def X(self) -> TableLike:
        """The training rows, with any ignored columns that the scheme reads.

        They are a data frame if their columns have names, and otherwise a matrix.
        """
        if precomputed := self._formulation.settings.precomputed:
            return precomputed.kernel.gram[row_numbers(in_input_format(self._X))]
        return in_input_format(self._X).copy()

    @property
    def y(self) -> np.ndarray:
        """+1 for each row of the positive class and −1 for the others, or a numeric target."""
        return self._y.copy()

    @property
    def sample_weight(self) -> np.ndarray:
        """Each row's weight times its count, without the scheme's weights."""
        return self._weight.copy()

    # Expressions

    @property
    def C(self) -> cp.Parameter:
        """C as a cvxpy parameter, which follows `solve(C=...)` and a search."""
        assert self._formulation.C_parameter is not None
        return self._formulation.C_parameter

    def F(self, X: TableLike) -> cp.Expression:
        """Make an expression for F at some rows.

        It is the score before any stated bound is applied. If applying one would break a
        constraint, the bound becomes a constraint too, at that constraint's rows.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        cvxpy.Expression of shape (n_samples,)
            It has a `value` once the model is solved.
        """
        return self._link(X, "F", VALUE)

    def slope(self, X: TableLike, column: str | int) -> cp.Expression:
        """Make an expression for the exact derivative of F along a numeric column.

        The linear, polynomial, Gaussian and spline kernels have one, as do their sums and products.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.
        column : str or int
            The column's label, or its position in X. An integer that is both is refused.

        Returns
        -------
        cvxpy.Expression of shape (n_samples,)
            The derivative per raw unit of the column.
        """
        base, encoder = self._formulation.base, self._formulation.training.encoder
        if self._formulation.settings.precomputed:
            raise InputError('kernel="precomputed" has no columns, so F has no slope.')
        labels = (encoder.roles or encoder).column_labels
        column = column_name("slope", column, encoder.given, labels)
        require_column("slope", column, encoder.columns)
        if column in encoder.categories:
            raise InputError(
                f"slope needs a numeric column, but {column!r} is categorical. "
                "Compare F at rows that differ in it."
            )
        for feature in formula_features(encoder).values():
            if column in feature.columns:
                raise InputError(
                    f"F has no exact slope along {column!r}, since the term {feature.name} reads "
                    "it. Compare F at rows that differ in it."
                )
        along = encoder.numeric_columns.index(column)
        require_derivative(base.kernel, base.rows.X, along)
        return self._link(X, f"dF/d{column}", along)

    @property
    def slack(self) -> cp.Expression:
        """How far each training row falls short of its margin, in your order: its slack.

        The margin is the value that y·F should reach, usually 1, for the label y = ±1. Under
        another loss than the hinge it is the margin, which for the logistic is 0, minus y·F. That
        may be negative, and a scheme's `extend` cannot use it. A row of weight 0 gets 0.
        In a regression it is how far the error exceeds epsilon.
        """
        if self._make_estimator is None and not self._formulation.base.loss.has_slack:
            raise InputError(
                "The scheme uses model.slack, but this loss has no slacks, so it would mean "
                'something else. Use loss="hinge" (--loss hinge), or build on model.F(model.X).'
            )
        return self._slack

    # Additions

    def add(self, addition: Any, name: str | None = None) -> str:
        """Add a constraint or a penalty to the problem.

        f gets a kernel term for each row in any `F` or `slope` that it uses. It may also use
        `slack` and cvxpy variables and parameters of your own. C does not multiply a penalty.

        Parameters
        ----------
        addition : cvxpy.Constraint, cvxpy.Expression or list of those
            An expression must be a convex scalar, and is added to the objective.
        name : str, default=None
            What errors, `knowledge_` and `remove` call it. By default, its formula.

        Returns
        -------
        str
            The name.
        """
        formula = self._variables.format(addition)
        taken = {*self._additions, *(item.name for item in self._formulation.knowledge)}
        taken |= {term.name for term in self._formulation.own_terms}
        of_others = [] if self._make_estimator else list(taken - {*self._additions})  # schemes
        if name is None or (isinstance(name, str) and name in of_others):
            stem = name or formula
            names = (stem, *(f"{stem} ({n})" for n in range(2, len(taken) + 3)))
            name = next(each for each in names if each not in taken)
        if not isinstance(name, str):
            raise InputError("add takes one addition and a name. Put several additions in a list.")
        if name in taken:
            raise InputError(f"The model already has {name!r}. Remove it, or use another name.")
        self._additions[name] = self._variables.term(name, addition)
        self._invalidate()
        return name

    def remove(self, name: str) -> None:
        """Take an addition out again.

        Parameters
        ----------
        name : str
            What `add` returned.
        """
        if not isinstance(name, str) or name not in self._additions:
            known = listing(self._additions) if self._additions else "none"
            raise InputError(f"remove takes a name that add returned. The model has {known}.")
        del self._additions[name]
        self._invalidate()

    # Solving

    def solve(self, C: float | None = None) -> Any:
        """Solve the problem. The model can still be changed and solved again.

        If the additions cannot all hold, the error names those that conflict, and the latest of
        them is removed.

        Parameters
        ----------
        C : float, default=None
            For this solve alone. It reuses the kernel's matrix and the last solution. By default,
            the estimator's.

        Returns
        -------
        PriorSVC or PriorSVR
            A new fitted estimator, with its duality gap.
        """
        if self._make_estimator is None:
            raise InputError("extend only adds to the model. The estimator solves it.")
        settings = self._formulation.settings
        C = settings.C if C is None else check_C(C, settings.loss)
        self._require_parameter_values(C)
        additions = list(self._additions.values())
        try:
            with progress(settings.verbose, "Fitting"):
                solution = self._solve(C, additions)
            self._variables.set_values(solution, [*self._formulation.own_terms, *additions])
        except InputError as error:
            raise self._remove_conflict(error, C) from None
        self._solution = solution
        if self._primal is not None:
            self._primal.theta.value = None  # an earlier solve by hand is not the latest
        fitted = self._make_estimator(self._formulation, solution, C)
        fitted.knowledge_ += map(addition_record, additions)
        fitted.additions_ = list(self._additions)
        self._formulation.set_C_parameter(settings.C)
        return fitted

    @property
    def multipliers(self) -> np.ndarray | None:
        """The dual variable of each training row in your order, or None before solving.

        It says how hard the row pulls on F, and repeated rows share theirs. An added constraint has
        its own `dual_value`. In a regression it is above 0 where the row pulls F up, and below 0
        where it pulls F down.
        """
        latest = self._latest_solution()
        return None if latest is None else self._formulation.multipliers(latest)

    # Other views

    @property
    def problem(self) -> cp.Problem:
        """The primal problem in cvxpy. Its optimal value is the fitted `objective_`.

        The first constraint holds the margins of the distinct rows, in your order, and then those
        of any rule's points. A regression has two for each row. `theta` are coordinates of f in
        which ‖f‖ = ‖theta‖.
        """
        from priorsvm._model.variables import register
        from priorsvm._solvers.cvxpy_forms import primal

        if self._primal is None:
            variables = self._variables
            # An empty term links every expression that was handed out, so each gets its value.
            empty = ConvexTerm(UNNAMED, tuple(variables.linked_variables), (), ())
            problem = self._final_problem(empty)
            span = self._cache.span(span_of, problem)
            self._primal = primal(problem, span, order=variables.order, xi=variables.all_slacks())
            register(self._primal.theta, self._primal.b, self._primal.v)
        return self._primal.problem

    def dual(self) -> cp.Problem:
        """Build the dual problem in cvxpy, which has the same optimal value as `problem`.

        Returns
        -------
        cvxpy.Problem
            Its variable `a` holds the multipliers, ordered as the margins are in `problem`. With
            additions or a loss of your own, it is the dual of cvxpy's cone form, in a variable `z`.
        """
        from priorsvm._solvers.cvxpy_forms import conic_dual, dual, has_closed_dual

        self._require_parameter_values()
        problem = self._final_problem()
        if not has_closed_dual(problem):
            return conic_dual(self.problem)
        return dual(problem, self._cache.span(span_of, problem), self._variables.order).problem

    def latex(self) -> str:
        """Write the problem in the papers' notation.

        Returns
        -------
        str
            An `aligned` block for LaTeX's maths mode.
        """
        rows = [rf"&\text{{{heading}}} && {as_latex(line)}" for heading, line in self._lines()]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def __repr__(self) -> str:
        return "\n".join(f"{heading:<12}{as_text(line)}" for heading, line in self._lines())

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def _lines(self) -> list[tuple[str, Line]]:
        terms = [*self._formulation.own_terms, *self._additions.values()]
        added = {term.name: self._variables.formulas(term) for term in terms}
        return describe(self._formulation, added, self._variables.point_sets(terms))

    def _link(self, X: TableLike, function: str, along: int) -> cp.Expression:
        encoder = self._formulation.training.encoder
        if precomputed := self._formulation.settings.precomputed:
            points = precomputed.find(X)
        else:
            points = encoder.read_new(X, "The table given to F or slope")
        functionals = Functionals.at(encoder(points), along)
        unit = 1.0 if along == VALUE else encoder.scale[along]
        self._solution = self._latest_solution()
        self._primal = None  # it has to link the new variable
        return self._variables.link(functionals, points, function, unit, self._solution)

    def _latest_solution(self) -> Solution | None:
        """That of `solve`, unless `problem` has been solved by hand since."""
        if self._primal is None or self._primal.theta.value is None:
            return self._solution
        return self._primal.uncertified(np.argsort(self._variables.order))

    def _invalidate(self) -> None:
        self._solution = self._primal = None
        self._is_refined = False
        self._variables.set_values(None, [])

    def _require_parameter_values(self, C: float | None = None) -> None:
        own_C = self._formulation.settings.C
        if self.C.value not in (None, own_C / self._formulation.training.weight_scale):
            self._formulation.set_C_parameter(own_C)
            raise InputError(
                "model.C is not to be set. Give another C to solve, as in solve(C=10)."
            )
        for term in (*self._formulation.own_terms, *self._additions.values()):
            if np.isinf(C or own_C) and any(each is self.C for each in term.parameters):
                raise InputError(f"{term.name!r} uses model.C, but the hard margin has no C.")
            if any(each.value is None and each is not self.C for each in term.parameters):
                raise InputError(
                    f"{term.name!r} has a cvxpy Parameter without a value. Set its value."
                )

    def _solve(self, C: float, additions: list[ConvexTerm]) -> Solution:
        refined, solution = self._formulation.solve(C, additions, cache=self._cache)
        if refined is not self._formulation:
            self._primal = None
        self._formulation = refined  # later solves start from the constraints generated so far
        self._is_refined = True
        return solution

    def _remove_conflict(self, error: InputError, C: float) -> InputError:
        """Remove the latest addition that is to blame, and return an error that says so."""
        blamed = [name for name in self._additions if name in conflicting_names(error)]
        message = str(error)
        if np.isinf(C) and isinstance(error, InfeasibleError) and not conflicting_names(error):
            blamed = self._first_to_break_hard_margin()
            message = f"The hard margin (C=inf) cannot be met together with {listing(blamed)}."
        self._invalidate()
        self._formulation.set_C_parameter(self._formulation.settings.C)
        if not blamed:
            return error
        # Another C, or another value of a parameter, may yet suit the addition.
        has_parameters = any(self._additions[name].parameters for name in blamed)
        if C == self._formulation.settings.C and not has_parameters:
            self.remove(blamed[-1])
            message += f" {blamed[-1]!r} has been removed, so the model can be solved again."
        return type(error)(message)

    def _first_to_break_hard_margin(self) -> list[str]:
        """The first addition with which the rows cannot be separated, if they can without any."""
        additions = list(self._additions.values())
        for count in range(len(additions)):
            try:
                self._solve(np.inf, additions[:count])
            except InfeasibleError:
                return [term.name for term in additions[:count][-1:]]
        return [term.name for term in additions[-1:]]

    def _final_problem(self, *more: ConvexTerm) -> Problem:
        """The whole problem at the estimator's C, once all its constraints have been generated."""
        C, knowledge = self._formulation.settings.C, self._formulation.knowledge
        additions = list(self._additions.values())
        has_knowledge = additions or knowledge or self._formulation.additions
        may_be_bounded = self._formulation.clipper.implied_regions and has_knowledge
        if (may_be_bounded or any(item.refine for item in knowledge)) and not self._is_refined:
            self._solve(C, additions)
        return self._formulation.problem(C, [*additions, *more])


def extended(formulation: Formulation, share: np.ndarray | float = 1.0) -> Formulation:
    """The formulation with what its scheme's `extend` methods add."""
    if not formulation.settings.scheme.defining("extend"):
        return formulation
    model = Model._of(formulation, None, share)
    model._require_parameter_values()
    return model._formulation
