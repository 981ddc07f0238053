"""Autotuning: which plan wins a contest, and that answers hold while plans take turns."""

import math
import sys

import numpy as np
import pytest

import einwire
import servers
from einwire import Descriptor
from einwire.tensor import precision, subscripts
from einwire_server.plan import planner
from einwire_server.plan.problem import Problem
from einwire_server.runtime.tuning import Contest, rivals_of
from servers import running

# Most of these start a server of their own.
pytestmark = pytest.mark.slow

CASES = [
    ("amji,cbkm->kjicba", [(32, 24, 12, 8), (6, 12, 6, 24)]),
    ("cabkd,kj->dcjba", [(12, 24, 10, 20, 24), (20, 24)]),
    ("ijk,jr,kr->ir", [(96, 88, 80), (88, 32), (80, 32)]),
]
# The einwire command, with a byte added to a file whenever a rival plan has run to its end.
WATCHED = """
import os, sys
from einwire._cli.main import main
from einwire_server.runtime.tuning import Contest

def record(contest, plan, seconds, record=Contest.record):
    if plan is not contest.plans[0] and seconds < float("inf"):
        with open(os.environ["RIVALS_FILE"], "a") as file:
            file.write(".")
    record(contest, plan, seconds)

Contest.record = record
sys.exit(main())
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A client, and a function that counts the runs of rival plans on its server."""
    file = tmp_path_factory.mktemp("tuning") / "rivals"
    file.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(servers, "EINWIRE", [sys.executable, "-c", WATCHED])
        with running("--threads=3", env={"RIVALS_FILE": str(file)}) as server:
            patch.undo()
            with einwire.connect(server.address, timeout=120) as client:
                yield client, lambda: file.stat().st_size


@pytest.mark.parametrize(
    ("seconds", "winner", "trials"),
    [
        ([1, 0.9, 0.5], 2, [1, 2, 2]),
        ([1, 0.99, 1.1], 0, [1, 2, 1, 2]),
        ([1, 3, math.inf], 0, [1, 2]),
        ([1], 0, []),
    ],
)
def test_a_clearly_faster_rival_wins_after_few_trials(seconds, winner, trials):
    plans, tried = [object() for _ in seconds], []
    contest = Contest(plans[0])
    assert contest.next_plan() is plans[0]
    contest.record(plans[0], seconds[0])
    contest.open(plans[1:])
    for _ in range(10):
        tried.append(plans.index(plan := contest.next_plan()))
        contest.record(plan, seconds[tried[-1]])
    assert tried == trials + [winner] * (10 - len(trials))


@pytest.mark.parametrize(("equation", "shapes"), CASES)
def test_rivals_are_few_and_keep_the_path(compiled, equation, shapes):
    problem = Problem(
        subscripts.resolve(subscripts.parse(equation), shapes),
        tuple(Descriptor("float32", shape) for shape in shapes),
        precision.of_einsum([np.dtype("float32")], None, None),
    )
    plan = planner.plan(problem, compiled.engine)
    rivals = rivals_of(problem, plan, compiled.engine)
    assert 1 <= len(rivals) <= 5
    assert all(
        (rival.path, rival.result.sizes) == (plan.path, plan.result.sizes) for rival in rivals
    )


def results_past_tuning(client, equation, operands, **options):
    """Yield results until the server has spent long enough on them to have tried other plans."""
    seconds = 0
    while seconds < 0.5 * len(operands):
        yield np.asarray(client.einsum(equation, *operands, **options))
        seconds += max(client.last_run().seconds, 0.002)


@pytest.mark.parametrize(("keep", "order"), [(False, "C"), (True, "K")])
@pytest.mark.parametrize(("equation", "shapes"), CASES)
def test_every_call_is_right_while_plans_take_turns(watched, device, equation, shapes, keep, order):
    client, rival_runs = watched
    random = np.random.default_rng(0)
    operands = [random.integers(-2, 3, shape).astype("float32") for shape in shapes]
    expected = np.einsum(equation, *operands, optimize=True)
    before = rival_runs()
    for _ in range(10):
        for got in results_past_tuning(client, equation, operands, keep=keep, order=order):
            assert np.array_equal(got, expected)
        # For a GPU these are too short to be worth tuning.
        if rival_runs() > before or device != "cpu":
            return
    pytest.fail("no rival plan ran")


def test_without_it_a_call_always_gives_the_same_bits():
    equation, shapes = CASES[-1]
    operands = [np.random.default_rng(0).random(shape, "float32") for shape in shapes]
    with running("--no-autotune") as server, einwire.connect(server.address) as client:
        assert len({x.tobytes() for x in results_past_tuning(client, equation, operands)}) == 1
