"""Moving averages of the variables and tensors of a graph."""

from typing import Any

from headrace.api import training
from headrace.core import dtypes
from headrace.core.registry import raw
from headrace.core.tensor import is_variable
from headrace.v1 import graphs
from headrace.v1.graphs import GraphKeys
from headrace.v1.optimizer_base import as_type, filled_like, new_slot
from headrace.v1.variables import after, global_variables, moving_average_variables, trainable_variables


def assign_moving_average(variable: Any, value: Any, decay: Any, zero_debias: bool = True, name: Any = None) -> Any:
    """Moves a variable towards `value` by `1 - decay`. `zero_debias` makes up for its having started at zero."""
    with graphs.name_scope(name, "AssignMovingAvg"):
        if not zero_debias:
            return variable.assign_sub((variable - value) * as_type(1.0 - decay, variable.dtype))
        biased = new_slot(variable, filled_like(variable, 0), "biased")
        count = new_slot(variable, lambda: as_type(0, variable.dtype), "local_step")
        mean = assign_moving_average(biased, value, decay, False)
        return variable.assign(mean / (1 - as_type(decay, variable.dtype) ** count.assign_add(1)))


class ExponentialMovingAverage(training.ExponentialMovingAverage):
    """In a graph, `apply` gives the operation that updates the averages, and takes tensors too."""

    def __init__(
        self, decay: Any, num_updates: Any = None, zero_debias: bool = False, name: str = "ExponentialMovingAverage"
    ) -> None:
        super().__init__(decay, num_updates, zero_debias, name)
        self._zero_debias = zero_debias

    def apply(self, var_list: Any = None) -> Any:
        if graphs.executing_eagerly_outside_functions():
            return super().apply(var_list)
        var_list = trainable_variables() if var_list is None else list(var_list)
        for x in var_list:
            if not x.dtype.is_floating:
                raise TypeError(f"Only floating-point values can be averaged, not {x!r}")
            if self.average(x) is None:
                shadow = new_slot(x, x.initialized_value if is_variable(x) else filled_like(x, 0), self.name)
                self._shadows[id(getattr(x, "handle", x))] = x, shadow
                if is_variable(x):
                    graphs.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, x)
        with graphs.name_scope(self.name) as scope:
            decay = as_type(self._decay, dtypes.float32)
            if self._num_updates is not None:
                count = as_type(self._num_updates, dtypes.float32)
                decay = raw.Minimum(decay, (1 + count) / (10 + count))
            updates = [
                assign_moving_average(self.average(x), x, decay, self._zero_debias and not is_variable(x))
                for x in var_list
            ]
            return after(updates, scope)

    def average(self, var: Any) -> Any:
        """The variable that holds the average, or None."""
        return self._shadows.get(id(getattr(var, "handle", var)), (None, None))[1]

    def average_name(self, var: Any) -> str:
        """The name of the average in checkpoints."""
        shadow = self.average(var)
        return f"{var.name.rpartition(':')[0]}/{self.name}" if shadow is None else shadow._shared_name

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Any]:
        """For a Saver that loads the averages in place of their variables, and all other variables as they were."""
        averaged = moving_avg_variables
        averaged = trainable_variables() + moving_average_variables() if averaged is None else averaged
        named, taken = {self.average_name(x): x for x in averaged}, set(map(id, averaged))
        return {x._shared_name: x for x in global_variables() if id(x) not in taken} | named
