"""The plan cache."""

import dataclasses
import threading

import cachetools

from ..plan import applying, planner
from ..plan.engine import Engine, GemmType
from ..plan.problem import Applied, Problem
from ..plan.steps import Plan
from .control import Control

# A plan's memory grows with its operands, by a few kilobytes each.
_OPERANDS_CACHED = 32768
_OPERANDS_PER_PLAN = 16


class Plans:
    """The most recently used plans for one engine. Thread-safe."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._cache: cachetools.LRUCache[object, Plan] = cachetools.LRUCache(
            _OPERANDS_CACHED,
            lambda plan: max(len(plan.path), len(plan.stages) // 2) + _OPERANDS_PER_PLAN,
        )

    def get(
        self,
        problem: Problem | Applied,
        control: Control,
        without: frozenset[GemmType] = frozenset(),
    ) -> Plan:
        """Return a plan that uses none of the products in `without`."""
        with self._lock:
            plan = self._cache.get((problem, without))
        if plan is None:
            kinds = tuple(kind for kind in self._engine.gemm_types if kind not in without)
            engine = dataclasses.replace(self._engine, gemm_types=kinds)
            if isinstance(problem, Applied):
                plan = applying.plan(problem, engine)
            else:
                plan = planner.plan(problem, engine, control.check)
            with self._lock:
                self._cache[problem, without] = plan
        return plan
