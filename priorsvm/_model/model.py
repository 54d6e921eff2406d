"""The open model: an estimator's convex problem, to read, extend and solve."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from priorsvm._data.checks import is_count, listing, suggestion
from priorsvm._data.table import Table
from priorsvm._model import description
from priorsvm._model.plan import Plan
from priorsvm._model.review import KnowledgeRecord, review_term
from priorsvm._model.settings import read_C
from priorsvm._problem.constraints import ConvexTerm, conflicting_names
from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.dispatch import solve
from priorsvm._solvers.span import SolverCache
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.kernels._expansion import Functionals, require_derivative

if TYPE_CHECKING:
    import cvxpy as cp

    from priorsvm._solvers.cvxpy_forms import PrimalForm

Finish = Callable[
    [Any, Solution, float, list[KnowledgeRecord]], Any
]  # the fitted estimator, from its plan


class Model:
    """The problem that `fit` would solve, open to additions. `formulate` makes one.

    F = f + b is the fitted score, where f is a sum of kernel terms and b the intercept. It is
    larger for the positive class, and under the logistic loss it is the log-odds. In a regression
    it is the prediction. `print(model)` shows the problem.

    Examples
    --------
    >>> from priorsvm import PriorSVC
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> model = PriorSVC(kernel="linear", C=100).formulate(X, y)
    >>> name = model.add(model.F([[1.2]]) >= 0)
    >>> model.solve().decision_function([[1], [2]]).round(3).tolist()
    [-1.0, 4.0]
    """

    def __init__(self) -> None:
        raise InputError("A Model comes from an estimator: PriorSVC(...).formulate(X, y).")

    @classmethod
    def _of(cls, plan: Plan, finish: Finish) -> Model:
        model = object.__new__(cls)
        model._open(plan, finish)
        return model

    def _open(self, plan: Plan, finish: Finish) -> None:
        from priorsvm._model.unknowns import Unknowns

        self._plan = plan
        self._finish = finish
        self._cache = SolverCache()
        self._unknowns = Unknowns(plan)
        self._additions: dict[str, ConvexTerm] = {}
        self._is_refined = False  # whether the scheme's knowledge has seen a fit with them
        self._solution: Solution | None = None
        self._primal: PrimalForm | None = None

    def __copy__(self) -> Model:
        """A model to try other additions on. The two share the expressions made so far."""
        twin = object.__new__(Model)
        vars(twin).update(vars(self), _additions=dict(self._additions), _primal=None)
        return twin

    def __deepcopy__(self, memo: object) -> Model:
        return self.__copy__()  # copies of cvxpy's objects would be mistaken for the originals

    def __reduce__(self) -> NoReturn:
        raise InputError("A Model cannot be pickled. Save the estimator that solve returns.")

    # Expressions

    def F(self, X: Any) -> cp.Expression:
        """F at these rows, which are in raw units. It has a `value` once the model is solved.

        It is the score before any stated bound is applied. If applying one would break a
        constraint, the bound becomes a constraint too, at that constraint's rows.
        """
        return self._probe(X, "F")

    def slope(self, X: Any, column: str | int) -> cp.Expression:
        """The exact derivative of F along a numeric column at these rows, per raw unit.

        The linear, polynomial, Gaussian and spline kernels have one, as do their sums and products.
        """
        if self._plan.settings.precomputed is not None:
            raise InputError('kernel="precomputed" has no columns, so F has no slope.')
        encoder = self._plan.training.encoder
        name = self._numeric_column(column)
        along = encoder.outputs.index(name)
        require_derivative(self._plan.bare.kernel, self._plan.bare.rows.X, along)
        return self._probe(X, f"dF/d{name}", along)

    @property
    def slack(self) -> cp.Expression:
        """How far each training row falls short of its margin, in your order: its slack.

        The margin is the value that y·F should reach, usually 1, for the label y = ±1. Under
        another loss than the hinge, the slack is the margin minus y·F, and may be negative. A row
        of weight 0 gets 0. In a regression it is how far the error exceeds epsilon.
        """
        return self._unknowns.slack

    # Additions

    def add(self, addition: Any, name: str | None = None) -> str:
        """Add a cvxpy constraint, a convex scalar penalty, or a list of those.

        f gets a kernel term for each row in any `F` or `slope` that it uses. It may also use
        `slack` and cvxpy variables and parameters of your own. C does not multiply a penalty.

        Returns
        -------
        name : str
            What errors, `knowledge_` and `remove` call it: `name`, or else its formula.
        """
        name = self._free_name(self._unknowns.readable(addition), name)
        self._additions[name] = self._unknowns.term(name, addition)
        self._forget()
        return name

    def remove(self, name: str) -> None:
        """Take an addition out again."""
        if not isinstance(name, str) or name not in self._additions:
            known = listing(self._additions) if self._additions else "none"
            raise InputError(f"remove takes a name that add returned. The model has {known}.")
        del self._additions[name]
        self._forget()

    # Solving

    def solve(self, C: float | None = None) -> Any:
        """A fitted, certified `PriorSVC` or `PriorSVR`. The model stays open.

        If the additions cannot all hold, the error names those that conflict, and the latest of
        them is removed.

        Parameters
        ----------
        C : float, optional
            For this solve alone. It reuses the kernel's matrix and the last solution.
        """
        settings = self._plan.settings
        C = settings.C if C is None else read_C(C, settings.loss)
        self._require_parameter_values()
        additions = list(self._additions.values())
        try:
            plan, solution = self._solved(C, additions)
            self._unknowns.settle(solution, additions)
        except InputError as error:
            raise self._after_withdrawing(error, C) from None
        self._solution = solution
        if self._primal is not None:
            self._primal.theta.value = None  # an earlier solve by hand is no longer the latest
        fitted = self._finish(plan, solution, C, [review_term(term) for term in additions])
        fitted.additions_ = list(self._additions)
        return fitted

    @property
    def multipliers(self) -> np.ndarray | None:
        """The multiplier of each training row in your order, or None before solving.

        It says how hard the row pulls on F, and repeated rows share theirs. An added constraint has
        its own `dual_value`. In a regression it is above 0 where the row pulls F up, and below 0
        where it pulls F down.
        """
        latest = self._latest()
        return None if latest is None else self._plan.multipliers(latest.multipliers)

    # Other views

    @property
    def problem(self) -> cp.Problem:
        """The primal problem in cvxpy. Its optimal value is the fitted `objective_`.

        The first constraint holds the margins of the distinct rows, in your order, and then those
        of any rule's points. A regression has two for each row. `theta` are coordinates of f in
        which ‖f‖ = ‖theta‖.
        """
        return self._stated().problem

    def dual(self) -> cp.Problem:
        """The dual problem in cvxpy, which has the same optimal value.

        Its variable `a` holds the multipliers, ordered as the margins are in `problem`. With
        additions or a loss of your own, it is the dual of cvxpy's cone form, in a variable `z`.
        """
        from priorsvm._solvers.cvxpy_forms import conic_dual, dual, has_closed_dual

        self._require_parameter_values()
        problem = self._as_formulated()
        if not has_closed_dual(problem):
            return conic_dual(self.problem)
        return dual(problem, self._cache.span_of(problem), self._order).problem

    def latex(self) -> str:
        """The problem in the papers' notation, as an `aligned` block for LaTeX's maths mode."""
        return description.as_latex_block(self._lines())

    def __str__(self) -> str:
        return description.as_text_block(self._lines())

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    # The rest is private.

    @property
    def _order(self) -> np.ndarray:
        return self._unknowns.order

    def _lines(self) -> list[description.Entry]:
        added = {name: self._unknowns.formulas(term) for name, term in self._additions.items()}
        return description.entries(self._plan, added)

    def _read(self, X: Any) -> Table:
        if (precomputed := self._plan.settings.precomputed) is not None:
            return precomputed.find(X)
        return self._plan.training.encoder.read_new(X, "The table given to F or slope")

    def _numeric_column(self, column: str | int) -> str:
        encoder = self._plan.training.encoder
        if is_count(column) and 0 <= int(column) < len(encoder.columns):
            column = encoder.columns[int(column)]
        if not isinstance(column, str) or column not in encoder.columns:
            hint = suggestion(str(column), encoder.columns)
            raise InputError(f"slope names {column!r}, which is not a column. {hint}")
        if column in encoder.categories:
            raise InputError(
                f"slope needs a numeric column, but {column!r} is text. "
                "Compare F at rows that differ in it."
            )
        return column

    def _probe(self, X: Any, function: str, along: int | None = None) -> cp.Expression:
        encoder = self._plan.training.encoder
        points = self._read(X)
        sites = (
            Functionals.at(encoder(points))
            if along is None
            else Functionals.at(encoder(points), along)
        )
        unit = 1.0 if along is None else encoder.scale[along]
        self._solution = self._latest()
        self._primal = None  # it has to link the new variable
        return self._unknowns.probe(sites, points, function, unit, self._solution)

    def _latest(self) -> Solution | None:
        """The answer of `solve`, unless `problem` has been solved by hand since."""
        if self._primal is None or self._primal.theta.value is None:
            return self._solution
        return self._primal.uncertified(np.argsort(self._order))

    def _free_name(self, formula: str, name: str | None) -> str:
        taken = {*self._additions, *(item.name for item in self._plan.knowledge)}
        if name is None:
            names = (formula, *(f"{formula} ({n})" for n in range(2, len(taken) + 3)))
            return next(name for name in names if name not in taken)
        if not isinstance(name, str):
            raise InputError("add takes one addition and a name. Put several additions in a list.")
        if name in taken:
            raise InputError(f"The model already has {name!r}. Remove it, or use another name.")
        return name

    def _forget(self) -> None:
        """The problem has changed, so no earlier value holds."""
        self._solution = None
        self._primal = None
        self._is_refined = False
        self._unknowns.settle(None, [])

    def _require_parameter_values(self) -> None:
        for name, term in self._additions.items():
            if any(parameter.value is None for parameter in term.parameters):
                raise InputError(f"{name!r} has a cvxpy Parameter without a value. Set its value.")

    def _solved(self, C: float, additions: list[ConvexTerm]) -> tuple[Plan, Solution]:
        solver = self._plan.settings.solver
        with self._plan.settings.controls() as controls:
            plan, solution = self._plan.solve(
                C, lambda problem: solve(problem, solver, controls, self._cache), additions
            )
        if plan is not self._plan:
            self._primal = None
        self._plan = plan  # later solves start from the knowledge that this one refined
        self._is_refined = True
        return plan, self._unknowns.with_slack_multipliers(solution, additions)

    def _after_withdrawing(self, error: InputError, C: float) -> InputError:
        """Remove the latest addition that is to blame, and return an error that says so."""
        culprits = [name for name in self._additions if name in conflicting_names(error)]
        message = str(error)
        if np.isinf(C) and isinstance(error, InfeasibleError) and not conflicting_names(error):
            culprits = self._against_the_hard_margin()
            message = f"The hard margin (C=inf) cannot be met together with {listing(culprits)}."
        self._forget()
        if not culprits:
            return error
        # Another C, or another value of a parameter, may yet suit the addition.
        if C == self._plan.settings.C and not any(self._additions[n].parameters for n in culprits):
            self.remove(culprits[-1])
            message += f" {culprits[-1]!r} has been removed, so the model can be solved again."
        return type(error)(message)

    def _against_the_hard_margin(self) -> list[str]:
        """The first addition with which the rows cannot be separated, if they can without any."""
        additions = list(self._additions.values())
        for count in range(len(additions)):
            try:
                self._solved(np.inf, additions[:count])
            except InfeasibleError:
                return [term.name for term in additions[:count][-1:]]
        return [term.name for term in additions[-1:]]

    def _as_formulated(self, *more: ConvexTerm) -> Problem:
        """The whole problem at the estimator's C, once no knowledge has more to ask."""
        C = self._plan.settings.C
        may_be_bounded = self._plan.clamp.implied_regions and (
            self._additions or self._plan.knowledge
        )
        may_grow = may_be_bounded or any(item.refine for item in self._plan.knowledge)
        if may_grow and not self._is_refined:
            self._solved(C, list(self._additions.values()))
        return self._plan.problem(C, [*self._additions.values(), *more])

    def _stated(self) -> PrimalForm:
        from priorsvm._model.unknowns import hand_out
        from priorsvm._solvers.cvxpy_forms import FeatureCoordinates, primal

        if self._primal is None:
            # An empty term links every expression that was handed out, so each gets its value.
            linked = ConvexTerm("", tuple(self._unknowns.linked_variables), (), ())
            problem = self._as_formulated(linked)
            coordinates = FeatureCoordinates(self._cache.span_of(problem), problem.one_norm)
            xi = self._unknowns.with_mesh_slack()
            self._primal = primal(problem, coordinates, order=self._order, xi=xi)
            hand_out(self._primal.theta, self._primal.b, self._primal.v)
        return self._primal
