"""Choosing how to compute one sum or one pairwise product."""

from collections.abc import Iterator, Sequence

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

from . import exact, recipes
from .engine import GemmType
from .layout import Modes, Tensor, dense, volume
from .lowering import Lowering, Outcome
from .recipes import Goal, Recipe
from .steps import SCRATCH

# Recipes are worked out in order of their first estimate, which is hopeful, so those that it puts
# this far behind the best are not.
_HOPELESS = 1.25


def ways(
    lowering: Lowering,
    sources: Sequence[Tensor],
    goal: Goal,
    accumulator: DType,
    effort: int,
) -> list[Outcome]:
    """Return the cheapest way to each layout of the result, best first, trying `effort` recipes."""
    sizes, engine = lowering.sizes, lowering.engine
    modes = {mode for source in sources for mode in source.strides}
    bound = volume(modes - {*goal.modes}, sizes)
    for source in sources:
        bound *= max(source.magnitude, 1)
    goal = goal._replace(magnitude=min(bound, exact.largest(goal.dtype)))

    looping = recipes.loops(sources, goal, accumulator, sizes)
    candidates = [next(looping)]
    if volume(modes, sizes) >= engine.trivial_work:
        candidates += [*looping, *_gemms(lowering, sources, goal, accumulator, bound)]
    guesses = {recipe: lowering.guess_seconds(recipe, sources, goal) for recipe in candidates}

    best: dict[Modes, Outcome] = {}
    fastest = float("inf")
    for tried, recipe in enumerate(sorted(guesses, key=guesses.__getitem__)):
        if best and (tried >= effort or guesses[recipe] / engine.threads > _HOPELESS * fastest):
            break
        order = goal.modes if goal.fixed else _kept(recipe, goal)
        target = lowering.new_tensor(order, goal.dtype, goal.magnitude)
        outcome = lowering.lower(recipe, sources, target)
        if outcome and (order not in best or outcome.seconds < best[order].seconds):
            best[order] = outcome
            fastest = min(fastest, outcome.seconds)
    return sorted(best.values(), key=lambda outcome: outcome.seconds)


def _kept(recipe: Recipe, goal: Goal) -> Modes:
    return tuple(mode for mode in recipe.output_order if mode in goal.modes)


def _gemms(
    lowering: Lowering, sources: Sequence[Tensor], goal: Goal, accumulator: DType, bound: int
) -> Iterator[Recipe]:
    if len(sources) != 2 or all(mode in goal.modes for mode in sources[0].strides):
        return
    a, b = sources
    sizes = lowering.sizes
    c = Tensor(SCRATCH, goal.dtype, dense(goal.modes, sizes)) if goal.fixed else None

    def is_right(kind: GemmType) -> bool:
        if kind.inputs == kind.output == accumulator:
            return True
        if dtypes.is_exact(accumulator):
            return kind.inputs == kind.output and exact.holds(kind.inputs, accumulator, bound)
        # Narrow operands may go in as they are, and the result may be narrowed on its way out.
        return (
            a.dtype == b.dtype == kind.inputs
            and dtypes.accumulator(kind.output) == accumulator
            and kind.output in (accumulator, goal.dtype)
        )

    for kind in filter(is_right, lowering.engine.gemm_types):
        yield from recipes.gemms(a, b, goal, c, kind, sizes)
