"""tf.data.Dataset."""

import builtins
import functools
import importlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import headrace.data.ops  # noqa: F401
from headrace.api import random
from headrace.api.files import as_paths, matching_files
from headrace.core import dtypes, errors, nest
from headrace.core.context import state
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor, wrap
from headrace.core.trackable import Trackable
from headrace.data import batching, elements, generators
from headrace.data.elements import HandleSpec, as_element, element_spec_of, int64, result_spec, trace, typed_outputs
from headrace.data.iterators import Iterator, NumpyIterator
from headrace.data.options import Options, tuning_for
from headrace.data.reader import AUTOTUNE
from headrace.function.concrete import TracedFunction
from headrace.function.tracing import tensors_in, with_tensors

Function = Callable[..., Any]
_NO_END = 2**63 - 1
_SEEDS = "SHUFFLE_SEEDS"


def _sibling(name: str) -> Any:
    """A module whose functions are built from this class's methods."""
    return importlib.import_module(f"headrace.data.{name}")


def _seeds(seed: Any) -> list[Any]:
    symbolic = type(seed) is not EagerTensor and hasattr(seed, "op")
    parts = (random.get_seed(0)[0], raw.Cast(seed, DstT=dtypes.int64)) if symbolic else random.get_seed(seed)
    return [int64(0 if part is None else part) for part in parts]


def _or_tuned(value: Any) -> Any:
    return int64(AUTOTUNE if value is None else value)


def _joint_options(datasets: Sequence[Any]) -> Options | None:
    found = [dataset._options for dataset in datasets if dataset._options is not None]
    return functools.reduce(lambda a, b: a._merged(b, True), found) if found else None


@functools.cache
def _class_for(kind: str) -> Any:
    name = "CacheDataset" if kind == "Cache" else f"_{kind}Dataset"
    return type(name, (DatasetV2,), {"__module__": DatasetV2.__module__})


def made(kind: str, handle: Any, element_spec: Any, options: Options | None = None) -> "DatasetV2":
    dataset = _class_for(kind)(elements.described(handle, element_spec))
    dataset._element_spec, dataset._options = element_spec, options
    return dataset


class DatasetV2(CompositeTensor, Trackable):
    """A sequence of elements of one structure, described by how it is made.

    A subclass passes another dataset's `_variant_tensor` to this constructor, and defines `element_spec`.
    """

    __module__ = "tensorflow.python.data.ops.dataset_ops"
    _options: Options | None = None
    _element_spec: Any

    def __init__(self, variant_tensor: Any) -> None:
        self._handle = variant_tensor

    @property
    def element_spec(self) -> Any:
        """The type of an element."""
        return self._element_spec

    @property
    def _variant_tensor(self) -> Any:
        return self._handle

    @property
    def _type_spec(self) -> TypeSpec:
        return DatasetSpec(self.element_spec)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} element_spec={self.element_spec}>"

    def __class_getitem__(cls, item: Any) -> Any:
        return cls

    def _derived(self, kind: str, handle: Any, spec: Any = ...) -> "DatasetV2":
        return made(kind, handle, self.element_spec if spec is ... else spec, self._options)

    def _then(self, kind: str, *inputs: Any, spec: Any = ..., **attrs: Any) -> "DatasetV2":
        return self._derived(kind, getattr(raw, f"{kind}Dataset")(self._handle, *inputs, **attrs), spec)

    def _applying(self, kind: str, functions: Mapping[str, TracedFunction], spec: Any = ...) -> "DatasetV2":
        captured = [traced.captured_inputs for traced in functions.values()]
        return self._then(kind, *captured, spec=spec, **{name: traced.subgraph for name, traced in functions.items()})

    def _map_whole(self, function: Function) -> "DatasetV2":
        """Like `map`, but the function gets a tuple as one argument."""
        return self.map(lambda *parts: function(parts) if type(self.element_spec) is tuple else function(*parts))

    def _trace_maker(self, function: Function, input_spec: Any, name: str) -> tuple[TracedFunction, Any]:
        traced = trace(function, input_spec)
        if not isinstance(traced.output_specs, DatasetSpec):
            raise TypeError(f"{name} must return a Dataset, not {traced.output_specs}")
        return traced, traced.output_specs.element_spec

    # Sources

    @staticmethod
    def range(*args: Any, **kwargs: Any) -> "DatasetV2":
        """Integers, as Python's range gives them. `output_type` is their dtype."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes one to three arguments, not {len(args)}")
        dtype = dtypes.as_dtype(kwargs.get("output_type", dtypes.int64))
        bounds = ((0, *args) if len(args) == 1 else args) + (1,) * (len(args) < 3)
        return made(
            "Range", raw.RangeDataset(*builtins.map(int64, bounds), output_type=dtype.numpy), TensorSpec((), dtype)
        )

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: str | None = None) -> "DatasetV2":
        """Counts without end."""
        start, step = convert_to_tensor(start, dtype), convert_to_tensor(step, dtype)
        counts = DatasetV2.range(_NO_END, output_type=dtype).map(lambda count: start + step * count)
        return counts._derived("Scan", counts._handle)

    @staticmethod
    def random(seed: Any = None, rerandomize_each_iteration: bool | None = None, name: Any = None) -> "DatasetV2":
        """Random integers below 2**32, without end."""
        handle = raw.RandomDatasetV2(*_seeds(seed), rerandomize_each_iteration=rerandomize_each_iteration)
        return made("Random", handle, TensorSpec((), dtypes.int64))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> "DatasetV2":
        """One element."""
        element = as_element(tensors)
        return made("Tensor", raw.TensorDataset(tensors_in(element)), element_spec_of(element))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> "DatasetV2":
        """One element for each row of the tensors."""
        if isinstance(tensors, list) and tensors and isinstance(tensors[0], DatasetV2):
            listed = from_list(tensors)
            return listed._derived("TensorSlice", listed._handle)
        element = as_element(tensors)
        spec, flat = element_spec_of(element), tensors_in(element)
        shapes = [leaf.shape for leaf in nest.flatten(spec) if hasattr(leaf, "shape")]
        if not flat or any(shape.rank == 0 for shape in shapes) or len(elements.leading_sizes(spec)) > 1:
            problem = f"Tensors of shapes {', '.join(builtins.map(str, shapes[:8]))} have no common first dimension"
            raise ValueError(errors.describe(problem, errors.user_site()))
        rows = elements.unbatched_spec(spec)
        return made("TensorSlice", raw.TensorSliceDataset(flat, layout=elements.layout_of(spec)), rows)

    @staticmethod
    def from_generator(
        generator: Function,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """What `generator(*args)` yields, which must fit `output_signature`."""
        if not callable(generator):
            raise TypeError(f"generator must be a function that returns an iterable, not a {type(generator).__name__}")
        spec = generators.signature_of(output_types, output_shapes, output_signature)
        arguments = [] if args is None else list(args)
        return made("FlatMap", raw.GeneratorDataset(arguments, generate=generators.running(generator, spec)), spec)

    @staticmethod
    def list_files(file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: Any = None) -> "DatasetV2":
        """The paths that match one or more patterns, shuffled unless `shuffle` is False."""
        patterns = convert_to_tensor(as_paths(file_pattern), dtypes.string)
        paths = matching_files(patterns)
        count = raw.Size(paths, out_type=dtypes.int64)
        raw.Assert(count > 0, ["no files match", patterns])
        dataset = DatasetV2.from_tensor_slices(paths)
        return dataset.shuffle(count, seed) if shuffle is None or shuffle else dataset

    @staticmethod
    def load(
        path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None, wait: bool = False
    ) -> "DatasetV2":
        """A dataset that `save` wrote."""
        return _sibling("storage").load(path, element_spec, compression, reader_func, wait)

    # Combinations

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> "DatasetV2":
        """Elements in the structure that the datasets are given in, up to the end of the shortest."""
        if args and datasets is not None:
            raise TypeError("zip takes its datasets by position or as `datasets`, not both")
        structure = datasets if datasets is not None else args[0] if len(args) == 1 else args
        structure = tuple(structure) if isinstance(structure, list) else structure
        flat = nest.flatten(structure)
        if not flat or not all(isinstance(dataset, DatasetV2) for dataset in flat):
            raise TypeError("zip takes datasets, possibly in tuples and dicts")
        spec = nest.map_structure(lambda dataset: dataset.element_spec, structure)
        return made("Zip", raw.ZipDataset([dataset._handle for dataset in flat]), spec, _joint_options(flat))

    def concatenate(self, dataset: "DatasetV2", name: str | None = None) -> "DatasetV2":
        """These elements, then those of `dataset`."""
        spec = _covering([self.element_spec, dataset.element_spec])
        handle = raw.ConcatenateDataset(self._handle, dataset._handle)
        return made("Concatenate", handle, spec, _joint_options([self, dataset]))

    @staticmethod
    def choose_from_datasets(datasets: Any, choice_dataset: Any, stop_on_empty_dataset: bool = True) -> "DatasetV2":
        """For each index in `choice_dataset`, the next element of that one of `datasets`."""
        if not datasets:
            raise ValueError("datasets cannot be empty")
        if not isinstance(choice_dataset, DatasetV2) or choice_dataset.element_spec != TensorSpec((), dtypes.int64):
            raise TypeError(f"choice_dataset must be a dataset of scalar int64, not {choice_dataset}")
        spec, handles = _covering([each.element_spec for each in datasets]), [each._handle for each in datasets]
        handle = raw.DirectedInterleaveDataset(
            choice_dataset._handle, handles, stop_on_empty_dataset=stop_on_empty_dataset
        )
        return made("DirectedInterleave", handle, spec, _joint_options([choice_dataset, *datasets]))

    @staticmethod
    def sample_from_datasets(
        datasets: Any,
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
    ) -> "DatasetV2":
        """Draws each element from one of `datasets`, chosen at random by `weights`."""
        return _sibling("sampling").sample(datasets, weights, seed, stop_on_empty_dataset, rerandomize_each_iteration)

    def rejection_resample(
        self, class_func: Function, target_dist: Any, initial_dist: Any = None, seed: Any = None, name: Any = None
    ) -> "DatasetV2":
        """Pairs of a class and an element, some dropped so that the classes follow `target_dist`."""
        return _sibling("sampling").resample(self, class_func, target_dist, initial_dist, seed)

    # Functions of elements

    def map(
        self,
        map_func: Function,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> "DatasetV2":
        """Applies a function, which is traced, to each element. The order is always kept."""
        if synchronous and num_parallel_calls is not None:
            raise ValueError("A synchronous map cannot have num_parallel_calls")
        traced = trace(map_func, self.element_spec)
        if num_parallel_calls is None:
            attrs = {"f": traced.subgraph, "force_synchronous": bool(synchronous)}
            return self._then("Map", traced.captured_inputs, spec=result_spec(traced), **attrs)
        calls = int64(num_parallel_calls)
        handle = raw.ParallelMapDatasetV2(self._handle, traced.captured_inputs, calls, f=traced.subgraph)
        return self._derived("ParallelMap", handle, result_spec(traced))

    def flat_map(self, map_func: Function, name: str | None = None) -> "DatasetV2":
        """Joins the datasets that a function makes of each element."""
        traced, spec = self._trace_maker(map_func, self.element_spec, "map_func")
        return self._applying("FlatMap", {"f": traced}, spec)

    def interleave(
        self,
        map_func: Function,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> "DatasetV2":
        """Takes `block_length` elements in turn from `cycle_length` of the datasets that a function makes."""
        traced, spec = self._trace_maker(map_func, self.element_spec, "map_func")
        inputs = traced.captured_inputs, _or_tuned(cycle_length), int64(1 if block_length is None else block_length)
        if num_parallel_calls is None:
            return self._then("Interleave", *inputs, f=traced.subgraph, spec=spec)
        handle = raw.ParallelInterleaveDatasetV4(self._handle, *inputs, int64(num_parallel_calls), f=traced.subgraph)
        return self._derived("ParallelInterleave", handle, spec)

    def filter(self, predicate: Function, name: str | None = None) -> "DatasetV2":
        """The elements for which a function gives True."""
        traced = elements.trace_scalar(predicate, self.element_spec, dtypes.bool, "predicate")
        return self._applying("Filter", {"predicate": traced})

    def take_while(self, predicate: Function, name: str | None = None) -> "DatasetV2":
        """The elements before the first for which a function gives False."""
        traced = elements.trace_scalar(predicate, self.element_spec, dtypes.bool, "predicate")
        return self._applying("TakeWhile", {"predicate": traced})

    def scan(self, initial_state: Any, scan_func: Function, name: str | None = None) -> "DatasetV2":
        """Like `map`, with a state: `scan_func(state, element)` gives the next state and the result."""

        def new_state(result: Any) -> Any:
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError(f"scan_func must return a pair of the new state and a result, not {result}")
            return result[0]

        first = as_element(initial_state)
        traced, _ = elements.trace_fold(scan_func, element_spec_of(first), self.element_spec, new_state)
        spec = result_spec(traced)[1]
        return self._then("Scan", tensors_in(first), traced.captured_inputs, f=traced.subgraph, spec=spec)

    def apply(self, transformation_func: Callable[["DatasetV2"], Any]) -> "DatasetV2":
        """`transformation_func(self)`, as a step in a chain of calls."""
        dataset = transformation_func(self)
        if not isinstance(dataset, DatasetV2):
            raise TypeError(f"transformation_func must return a Dataset, not {type(dataset).__name__}")
        return dataset

    # Batches and windows

    batch, unbatch, rebatch = batching.batch, batching.unbatch, batching.rebatch
    padded_batch, ragged_batch, sparse_batch = batching.padded_batch, batching.ragged_batch, batching.sparse_batch
    group_by_window, bucket_by_sequence_length = batching.group_by_window, batching.bucket_by_sequence_length

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: str | None = None
    ) -> "DatasetV2":
        """Datasets of `size` elements that are `stride` apart, each starting `shift` after the one before."""
        sizes = builtins.map(int64, (size, size if shift is None else shift, stride))
        widths = [len(tensors_in(spec)) for spec in nest.flatten(self.element_spec)]
        spec = nest.map_structure(DatasetSpec, self.element_spec)
        return self._then("Window", *sizes, drop_remainder, widths=widths, spec=spec)

    # Order and selection

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: bool = True, name: str | None = None
    ) -> "DatasetV2":
        """Draws each element at random from the next `buffer_size`."""
        return self._then(
            "Shuffle", int64(buffer_size), *_seeds(seed), reshuffle_each_iteration=reshuffle_each_iteration
        )

    def repeat(self, count: Any = None, name: str | None = None) -> "DatasetV2":
        """The elements `count` times over, or without end."""
        return self._then("Repeat", int64(-1 if count is None else count))

    def take(self, count: Any, name: str | None = None) -> "DatasetV2":
        """The first `count` elements."""
        return self._then("Take", int64(count))

    def skip(self, count: Any, name: str | None = None) -> "DatasetV2":
        """All but the first `count` elements."""
        return self._then("Skip", int64(count))

    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> "DatasetV2":
        """Every `num_shards`th element, from `index` on."""
        return self._then("Shard", int64(num_shards), int64(index))

    def unique(self, name: str | None = None) -> "DatasetV2":
        """The first of each distinct element."""
        spec = self.element_spec
        if type(spec) is not TensorSpec or spec.dtype not in (dtypes.int32, dtypes.int64, dtypes.string):
            raise TypeError(f"unique takes elements of one int32, int64 or string tensor, not {spec}")
        return self._then("Unique")

    def enumerate(self, start: Any = 0, name: str | None = None) -> "DatasetV2":
        """Pairs of a count and an element."""
        return DatasetV2.zip((DatasetV2.range(start, _NO_END), self))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> "DatasetV2":
        """Leaves out the elements that fail."""
        return self._then("IgnoreErrors", log_warning=log_warning)

    # Speed and storage

    def prefetch(self, buffer_size: Any, name: str | None = None) -> "DatasetV2":
        """Prepares elements ahead of their use."""
        return self._then("Prefetch", _or_tuned(buffer_size))

    def cache(self, filename: Any = "", name: str | None = None) -> "DatasetV2":
        """Keeps the elements after the first whole pass: in memory, or in a file whose name starts so."""
        return self._then("Cache", as_paths(filename), width=len(tensors_in(self.element_spec)))

    def save(self, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None) -> None:
        """Writes the elements to a folder, for `load`. What was saved there before stays until this is whole."""
        _sibling("storage").save(self, path, compression, shard_func, checkpoint_args)

    def snapshot(
        self, path: Any, compression: Any = "AUTO", reader_func: Any = None, shard_func: Any = None, name: Any = None
    ) -> "DatasetV2":
        """Keeps the elements under `path` after the first whole pass, for any later run of the same pipeline."""
        return _sibling("storage").snapshot(self, path, compression, reader_func, shard_func)

    def with_options(self, options: Options, name: str | None = None) -> "DatasetV2":
        """The same dataset, with these options added to its own."""
        return made("Options", self._handle, self.element_spec, self.options()._merged(options, True))

    def options(self) -> Options:
        """The options of this dataset and its inputs, which cannot be changed."""
        return self._options or Options()._set_frozen(True)

    # Reading

    def cardinality(self) -> Any:
        """The number of elements, or INFINITE_CARDINALITY or UNKNOWN_CARDINALITY."""
        return raw.DatasetCardinality(self._handle)

    def fingerprint(self) -> Any:
        """A hash of how the dataset is made."""
        return raw.DatasetFingerprint(self._handle)

    def __len__(self) -> int:
        if state.graph is not None or self.cardinality() < 0:
            raise TypeError("The dataset's length is infinite or unknown")
        return int(self.cardinality())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator:
        handle = raw.DatasetIterator(self._handle, tuning=tuning_for(self._options))
        return Iterator(elements.described(handle, self.element_spec), self.element_spec)

    def as_numpy_iterator(self) -> NumpyIterator:
        """An iterator whose elements hold NumPy values."""
        if state.graph is not None:
            raise RuntimeError("as_numpy_iterator needs eager execution")
        if any(isinstance(spec, HandleSpec) for spec in nest.flatten(self.element_spec)):
            raise TypeError(f"Elements of type {self.element_spec} have no NumPy form")
        return NumpyIterator(self)

    def get_single_element(self, name: str | None = None) -> Any:
        """The element of a dataset that has exactly one."""
        spec = self.element_spec
        return with_tensors(spec, raw.DatasetToSingleElement(self._handle, **typed_outputs(spec)))

    def reduce(self, initial_state: Any, reduce_func: Function, name: str | None = None) -> Any:
        """Folds `reduce_func(state, element)` over the elements."""
        first = as_element(initial_state)
        traced, spec = elements.trace_fold(reduce_func, element_spec_of(first), self.element_spec)
        inputs = self._handle, tensors_in(first), traced.captured_inputs
        return with_tensors(spec, raw.ReduceDataset(*inputs, f=traced.subgraph, **typed_outputs(spec)))

    # A checkpoint of a dataset holds the orders that its next passes are due.

    def _serialize_to_tensors(self) -> dict[str, Any]:
        seeds = self._handle._value.seeds if type(self._handle) is EagerTensor else None
        return {_SEEDS: wrap(np.array(json.dumps(seeds).encode(), object))} if seeds else {}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        if _SEEDS in restored_tensors:
            self._handle._value.seeds = json.loads(restored_tensors[_SEEDS].numpy())


class DatasetSpec(HandleSpec):
    """The type of a Dataset."""

    value_type = DatasetV2

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        super().__init__(element_spec)
        self._dataset_shape = TensorShape(dataset_shape)

    def _serialize(self) -> tuple[Any, ...]:
        return self.element_spec, self._dataset_shape

    def _from_components(self, components: Any) -> DatasetV2:
        return made("Variant", components, self.element_spec)


def _covering(specs: Sequence[Any]) -> Any:
    common = specs[0]
    for spec in specs[1:]:
        before, common = common, common if spec == common else elements.common_spec(common, spec)
        if common is None:
            raise TypeError(f"Elements of types {before} and {spec} cannot be in one dataset")
    return common


def from_list(elements: Any, name: str | None = None) -> DatasetV2:
    """These elements, which have one structure but may differ in shape."""
    if not isinstance(elements, list) or not elements:
        raise ValueError("elements must be a list that is not empty")
    listed = [as_element(element) for element in elements]
    spec = _covering([element_spec_of(element) for element in listed])
    return made("List", raw.ListDataset(tensors_in(listed), count=len(listed)), spec)
