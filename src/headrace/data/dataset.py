"""tf.data.Dataset."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

import headrace.data.ops  # noqa: F401
from headrace.api import random
from headrace.core import context, dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor, to_eager
from headrace.core.graph import FuncGraph
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import TensorSpec, TypeSpec
from headrace.core.static_values import constant_value
from headrace.data import elements, sources
from headrace.data.elements import Handled, HandleSpec, Iterator, as_element, element_spec_of
from headrace.data.options import Options
from headrace.function.autograph.conversion import converted
from headrace.function.branches import cond
from headrace.function.concrete import TracedFunction
from headrace.function.loops import while_loop
from headrace.function.tracing import placeholder_for, tensors_in

_NO_END = np.iinfo(np.int64).max


def _int64(value: Any) -> Any:
    return convert_to_tensor(value, dtypes.int64)


class DatasetV2(Handled):
    """A sequence of elements of one structure, described by how it is made."""

    __module__ = "tensorflow.python.data.ops.dataset_ops"

    def __init__(self, handle: Any, element_spec: Any, options: Options | None = None, kind: str = "_Variant") -> None:
        super().__init__(handle, element_spec)
        self._options, self._kind = options, kind

    def _then(self, kind: str, *inputs: Any, spec: Any = ..., **attrs: Any) -> "DatasetV2":
        handle = getattr(raw, f"{kind}Dataset")(self._handle, *inputs, **attrs)
        return DatasetV2(handle, self._element_spec if spec is ... else spec, self._options, f"_{kind}")

    @property
    def _type_spec(self) -> TypeSpec:
        return DatasetSpec(self._element_spec)

    def __repr__(self) -> str:
        return f"<{self._kind}Dataset element_spec={self._element_spec}>"

    # Sources

    @staticmethod
    def range(*args: Any, **kwargs: Any) -> "DatasetV2":
        """Integers, as Python's range gives them. `output_type` is their dtype."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes one to three arguments, not {len(args)}")
        dtype = dtypes.as_dtype(kwargs.get("output_type", dtypes.int64))
        bounds = ((0, *args) if len(args) == 1 else args) + (1,) * (len(args) < 3)
        return DatasetV2(
            raw.RangeDataset(*builtins.map(_int64, bounds), output_type=dtype.numpy),
            TensorSpec((), dtype),
            kind="_Range",
        )

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> "DatasetV2":
        """One element."""
        element = as_element(tensors)
        return DatasetV2(raw.TensorDataset(tensors_in(element)), element_spec_of(element), kind="_Tensor")

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "DatasetV2":
        """One element for each row of the tensors."""
        element = as_element(tensors)
        spec, flat = elements.with_shapes(element_spec_of(element), lambda shape: shape[1:]), tensors_in(element)
        if not flat or any(x.ndim == 0 for x in flat) or len({x.shape[0] for x in flat} - {None}) > 1:
            problem = (
                f"Tensors of shapes {', '.join(str(x.shape) for x in flat[:8])} have no common first dimension to slice"
            )
            raise ValueError(errors.describe(problem, errors.user_site()))
        return DatasetV2(raw.TensorSliceDataset(flat), spec, kind="_TensorSlice")

    @staticmethod
    def from_generator(
        generator: Callable[..., Any],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """What `generator(*args)` yields, which must fit `output_signature`."""
        if not callable(generator) or (output_signature is None) == (output_types is None):
            raise TypeError("from_generator takes a callable, and either output_signature or output_types")
        signature = output_signature
        if signature is None:
            types = nest.flatten(output_types)
            dims = [None] * len(types) if output_shapes is None else nest.flatten_up_to(output_types, output_shapes)
            signature = nest.pack_sequence_as(output_types, list(builtins.map(TensorSpec, dims, types)))

        def fitted(spec: Any, item: Any) -> list[Any]:
            value = to_eager(item, spec.dtype) if isinstance(spec, TensorSpec) else item
            if spec is not None and not spec.is_compatible_with(value):
                raise TypeError(f"it has shape {value.shape}")
            return [x._value for x in tensors_in(value)]

        def generate(arrays: list[Any]) -> Any:
            for item in generator(*[array.copy()[()] for array in arrays]):
                try:
                    parts = list(builtins.map(fitted, nest.flatten(signature), nest.flatten_up_to(signature, item)))
                except (TypeError, ValueError) as error:
                    raise errors.Fault(
                        f"the generator gave an element that does not fit {signature}: {error}"
                    ) from None
                yield [array for part in parts for array in part]

        return DatasetV2(raw.GeneratorDataset(list(args or ()), generate=generate), signature, kind="_FlatMap")

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> "DatasetV2":
        """Elements in the structure that the datasets are given in, up to the end of the shortest."""
        structure = datasets if datasets is not None else args[0] if len(args) == 1 else args
        structure = tuple(structure) if isinstance(structure, list) else structure
        flat = nest.flatten(structure)
        if not flat or not all(isinstance(dataset, DatasetV2) for dataset in flat):
            raise TypeError("zip takes datasets, possibly in tuples and dicts")
        spec = nest.map_structure(lambda dataset: dataset.element_spec, structure)
        return DatasetV2(raw.ZipDataset([dataset._handle for dataset in flat]), spec, flat[0]._options, "_Zip")

    # Transformations

    def _trace(self, function: Callable[..., Any]) -> TracedFunction:
        graph = FuncGraph(getattr(function, "__name__", "element_function"))
        with graph.as_default(), context.overridden(autograph=True):
            element = nest.map_structure(lambda spec: spec and placeholder_for(graph, spec, "args"), self._element_spec)
            result = converted(function)(*(element if type(element) is tuple else (element,)))
            result = as_element(tuple(result) if isinstance(result, list) else result)
        return TracedFunction(graph, tensors_in(element), result)

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> "DatasetV2":
        """Applies a function, which is traced, to each element."""
        traced = self._trace(map_func)
        return self._then("Map", traced.captured_inputs, f=traced.subgraph, spec=traced.output_specs)

    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> "DatasetV2":
        """Joins the datasets that a function makes of each element."""
        traced = self._trace(map_func)
        if not isinstance(traced.output_specs, DatasetSpec):
            raise TypeError(f"map_func must return a Dataset, not {traced.output_specs}")
        return self._then("FlatMap", traced.captured_inputs, f=traced.subgraph, spec=traced.output_specs.element_spec)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> "DatasetV2":
        """The elements for which a function gives True."""
        traced = self._trace(predicate)
        if not isinstance(traced.output_specs, TensorSpec) or not traced.output_specs.is_compatible_with(
            TensorSpec((), dtypes.bool)
        ):
            raise ValueError(f"predicate must return a scalar bool, not {traced.output_specs}")
        return self._then("Filter", traced.captured_inputs, predicate=traced.subgraph)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """Stacks consecutive elements."""
        size = constant_value(batch_size) if constant_value(drop_remainder) else None
        batched = self._then("Batch", _int64(batch_size), drop_remainder)
        batched._element_spec = elements.with_shapes(self._element_spec, lambda shape: TensorShape([size]) + shape)
        return batched

    def unbatch(self, name: str | None = None) -> "DatasetV2":
        """The rows of each element."""
        spec = elements.with_shapes(self._element_spec, lambda shape: shape.with_rank_at_least(1)[1:])
        return self._then("Unbatch", batch_size=tensors_in(self._element_spec)[0].shape[0], spec=spec)

    def shuffle(
        self, buffer_size: Any, seed: int | None = None, reshuffle_each_iteration: bool = True, name: str | None = None
    ) -> "DatasetV2":
        """Draws each element at random from the next `buffer_size`."""
        seeds = [_int64(part or 0) for part in random.get_seed(seed)]
        return self._then("Shuffle", _int64(buffer_size), *seeds, reshuffle_each_iteration=reshuffle_each_iteration)

    def repeat(self, count: Any = None, name: str | None = None) -> "DatasetV2":
        """The elements `count` times over, or without end."""
        return self._then("Repeat", _int64(-1 if count is None else count))

    def take(self, count: Any, name: str | None = None) -> "DatasetV2":
        """The first `count` elements."""
        return self._then("Take", _int64(count))

    def skip(self, count: Any, name: str | None = None) -> "DatasetV2":
        """All but the first `count` elements."""
        return self._then("Skip", _int64(count))

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> "DatasetV2":
        """Every `num_shards`th element, from `index` on."""
        return self._then("Shard", _int64(num_shards), _int64(index))

    def prefetch(self, buffer_size: Any, name: str | None = None) -> "DatasetV2":
        """Prepares elements ahead of their use."""
        return self._then("Prefetch", _int64(sources.AUTOTUNE if buffer_size is None else buffer_size))

    def cache(self, filename: str = "", name: str | None = None) -> "DatasetV2":
        """Keeps the elements in memory after the first whole pass."""
        if filename:
            raise NotImplementedError("Caching a dataset in a file is not implemented")
        return self._then("Cache")

    def concatenate(self, dataset: "DatasetV2", name: str | None = None) -> "DatasetV2":
        """These elements, then those of `dataset`."""
        common = self._type_spec.most_specific_common_supertype([dataset._type_spec])
        if common is None:
            raise TypeError(f"Datasets of {self._element_spec} and {dataset.element_spec} cannot be concatenated")
        return self._then("Concatenate", dataset._handle, spec=common.element_spec)

    def enumerate(self, start: Any = 0, name: str | None = None) -> "DatasetV2":
        """Pairs of a count and an element."""
        return DatasetV2.zip((DatasetV2.range(start, _NO_END), self))

    def apply(self, transformation_func: Callable[["DatasetV2"], Any]) -> "DatasetV2":
        """`transformation_func(self)`, as a step in a chain of calls."""
        dataset = transformation_func(self)
        if not isinstance(dataset, DatasetV2):
            raise TypeError(f"transformation_func must return a Dataset, not {type(dataset).__name__}")
        return dataset

    def with_options(self, options: Options, name: str | None = None) -> "DatasetV2":
        return DatasetV2(self._handle, self._element_spec, self.options().merge(options), "_Options")

    def options(self) -> Options:
        return self._options or Options()

    # Reading

    def cardinality(self) -> Any:
        """The number of elements, or INFINITE_CARDINALITY or UNKNOWN_CARDINALITY."""
        return raw.DatasetCardinality(self._handle)

    def __len__(self) -> int:
        if state.graph is not None or self.cardinality() < 0:
            raise TypeError("The dataset's length is infinite or unknown")
        return int(self.cardinality())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator:
        return Iterator(raw.DatasetIterator(self._handle), self._element_spec)

    def as_numpy_iterator(self) -> Any:
        """An iterator whose elements hold NumPy values."""
        if state.graph is not None:
            raise RuntimeError("as_numpy_iterator needs eager execution")
        return builtins.map(
            lambda element: nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, element), self
        )

    def reduce(self, initial_state: Any, reduce_func: Callable[..., Any], name: str | None = None) -> Any:
        """Folds `reduce_func(state, element)` over the elements."""
        iterator = iter(self)

        def turn(_: Any, total: Any) -> Any:
            item = iterator.get_next_as_optional()
            return item.has_value(), cond(
                item.has_value(), lambda: converted(reduce_func)(total, item.get_value()), lambda: total
            )

        return while_loop(lambda more, _: more, turn, (True, as_element(initial_state)))[1]


class DatasetSpec(HandleSpec):
    """The type of a Dataset."""

    value_type = DatasetV2
