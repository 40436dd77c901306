"""How the recognised datasets were set up, so that a change in mid-epoch is noticed."""

from typing import Any

from stoker.base.snapshot import Snapshot
from stoker.transforms.plan.plan import Plan, new_plan


class Setup:
    def __init__(self) -> None:
        self._datasets = Snapshot()
        #: By the `id` of their transforms. Holding a plan is what lets `plan_for` find it again.
        self._plans: dict[int, Plan] = {}

    def add(self, dataset: Any) -> None:
        self._datasets.watch(dataset)
        for name, value in vars(dataset).items():
            if name == "datasets" and isinstance(value, list | dict):
                self._datasets.watch_items(value)
            # Planned afresh, since a snapshot does not see a patch to a function that a step calls.
            elif id(value) not in self._plans and (plan := new_plan(value)):
                self._plans[id(value)] = plan

    def is_current(self) -> bool:
        return self._datasets.is_current() and all(plan.is_current() for plan in self._plans.values())
