"""tf.data.experimental: mostly Dataset's methods as functions for `Dataset.apply`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from headrace.api import creation, lookup
from headrace.api.parsing import parse_example
from headrace.core import dtypes, nest
from headrace.core.registry import raw
from headrace.core.specs import TensorSpec
from headrace.data import elements, storage
from headrace.data.dataset import DatasetV2, Function, made
from headrace.data.elements import int64, result_spec, trace
from headrace.function.tracing import with_tensors

Transformation = Callable[[DatasetV2], DatasetV2]


def _step(method: Any) -> Callable[..., Transformation]:
    """A method, without its `name`, as a function that gives a transformation."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    signature = inspect.Signature([parameter for parameter in parameters if parameter.name != "name"])

    def step(*args: Any, **kwargs: Any) -> Transformation:
        signature.bind(*args, **kwargs)
        return lambda dataset: method(dataset, *args, **kwargs)

    step.__name__, step.__doc__, vars(step)["__signature__"] = method.__name__, method.__doc__, signature
    return step


bucket_by_sequence_length, group_by_window = (
    _step(DatasetV2.bucket_by_sequence_length),
    _step(DatasetV2.group_by_window),
)
dense_to_ragged_batch, dense_to_sparse_batch = _step(DatasetV2.ragged_batch), _step(DatasetV2.sparse_batch)
enumerate_dataset, ignore_errors = _step(DatasetV2.enumerate), _step(DatasetV2.ignore_errors)
rejection_resample, scan = _step(DatasetV2.rejection_resample), _step(DatasetV2.scan)
snapshot, take_while = _step(DatasetV2.snapshot), _step(DatasetV2.take_while)
unbatch, unique = _step(DatasetV2.unbatch), _step(DatasetV2.unique)


def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64) -> DatasetV2:
    """Counts without end."""
    return DatasetV2.counter(start, step, dtype)


class RandomDatasetV2(DatasetV2):
    """Random integers below 2**32, without end."""

    def __init__(self, seed: Any = None, rerandomize_each_iteration: bool | None = None, name: Any = None) -> None:
        numbers = DatasetV2.random(seed, rerandomize_each_iteration)
        super().__init__(numbers._handle)
        self._element_spec = numbers.element_spec


def choose_from_datasets(datasets: Any, choice_dataset: Any, stop_on_empty_dataset: bool = False) -> DatasetV2:
    """For each index in `choice_dataset`, the next element of that one of `datasets`."""
    return DatasetV2.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def sample_from_datasets(
    datasets: Any, weights: Any = None, seed: Any = None, stop_on_empty_dataset: bool = False
) -> DatasetV2:
    """Draws each element from one of `datasets`, chosen at random by `weights`."""
    return DatasetV2.sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset)


def load(path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None) -> DatasetV2:
    """A dataset that was saved in a folder."""
    return storage.load(path, element_spec, compression, reader_func)


def cardinality(dataset: DatasetV2) -> Any:
    """The number of elements, or INFINITE_CARDINALITY or UNKNOWN_CARDINALITY."""
    return dataset.cardinality()


def get_single_element(dataset: DatasetV2) -> Any:
    """The element of a dataset that has exactly one."""
    return dataset.get_single_element()


def get_next_as_optional(iterator: Any) -> Any:
    """The next element, or an empty optional at the end."""
    return iterator.get_next_as_optional()


def get_structure(dataset_or_iterator: Any) -> Any:
    """The type of an element."""
    if not hasattr(dataset_or_iterator, "element_spec"):
        raise TypeError(f"Expected a dataset or an iterator, not a {type(dataset_or_iterator).__name__}")
    return dataset_or_iterator.element_spec


def to_variant(dataset: DatasetV2) -> Any:
    """The dataset as a scalar variant tensor."""
    return dataset._handle


def from_variant(variant: Any, structure: Any) -> DatasetV2:
    """The dataset that a variant tensor holds, whose elements have the type `structure`."""
    return made("Variant", variant, structure)


def at(dataset: DatasetV2, index: Any) -> Any:
    """One element of the dataset's next pass."""
    spec = dataset.element_spec
    return with_tensors(spec, raw.GetElementAtIndex(dataset._handle, int64(index), **elements.typed_outputs(spec)))


def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """Declares the number of elements, and fails a pass that finds another."""
    return lambda dataset: dataset._then("AssertCardinality", int64(expected_cardinality))


def pad_to_cardinality(cardinality: Any, mask_key: str = "valid") -> Transformation:
    """Appends zeros to a dataset of dicts until it has that many elements, and marks the real ones."""

    def zeros(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec) or not spec.shape.is_fully_defined():
            raise ValueError(f"Only tensors of known shape can be padding, not {spec}")
        return creation.zeros(spec.shape, spec.dtype)

    def pad(dataset: DatasetV2) -> DatasetV2:
        count = dataset.cardinality()
        if not isinstance(dataset.element_spec, Mapping):
            raise ValueError(f"The elements must be dicts, not {dataset.element_spec}")
        if not 0 <= count <= cardinality:
            raise ValueError(f"The dataset must have a known length of at most {cardinality}, not {int(count)}")
        blank = {**nest.map_structure(zeros, dataset.element_spec), mask_key: False}
        marked = dataset.map(lambda element: {**element, mask_key: True})
        return marked.concatenate(DatasetV2.from_tensors(blank).repeat(cardinality - count))

    return pad


def map_and_batch(
    map_func: Function,
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    """`map`, then `batch`."""
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("Give num_parallel_batches or num_parallel_calls, not both")
    calls = batch_size * (num_parallel_batches or 1) if num_parallel_calls is None else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    """`shuffle`, then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def parallel_interleave(
    map_func: Function,
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """`interleave`, with each open dataset read ahead."""
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, cycle_length)


def parse_example_dataset(features: Any, num_parallel_calls: Any = 1, deterministic: Any = None) -> Transformation:
    """Parses a dataset of vectors of serialized Examples."""
    if not features:
        raise ValueError("features cannot be empty")
    return lambda dataset: dataset.map(lambda serialized: parse_example(serialized, features), num_parallel_calls)


def prefetch_to_device(device: str, buffer_size: Any = None) -> Transformation:
    """`prefetch`. Elements reach a device when an op there uses them."""
    return lambda dataset: dataset.prefetch(buffer_size)


def copy_to_device(target_device: str, source_device: str = "/cpu:0") -> Transformation:
    """Changes nothing, since elements reach a device when an op there uses them."""
    return lambda dataset: dataset


class Reducer:
    """Three functions: from a key to a state, from a state and an element to a state, and from that to a result."""

    def __init__(self, init_func: Function, reduce_func: Function, finalize_func: Function) -> None:
        self._functions = init_func, reduce_func, finalize_func

    init_func = property(lambda self: self._functions[0])
    reduce_func = property(lambda self: self._functions[1])
    finalize_func = property(lambda self: self._functions[2])


def group_by_reducer(key_func: Function, reducer: Reducer) -> Transformation:
    """One element for each key, reduced from the elements that have it."""

    def group(dataset: DatasetV2) -> DatasetV2:
        key = elements.trace_scalar(key_func, dataset.element_spec, dtypes.int64, "key_func")
        first = trace(reducer.init_func, TensorSpec((), dtypes.int64))
        step, state = elements.trace_fold(reducer.reduce_func, result_spec(first), dataset.element_spec)
        last = trace(reducer.finalize_func, state)
        functions = {"key_func": key, "init_func": first, "reduce_func": step, "finalize_func": last}
        return dataset._applying("GroupByReducer", functions, result_spec(last))

    return group


class DatasetInitializer(lookup.TableInitializerBase):
    """Fills a table from a dataset of pairs of a scalar key and a scalar value."""

    def __init__(self, dataset: DatasetV2) -> None:
        specs = dataset.element_spec
        if type(specs) is not tuple or len(specs) != 2 or any(getattr(spec, "shape", None) != () for spec in specs):
            raise ValueError(f"The elements must be pairs of a scalar key and a scalar value, not {specs}")
        super().__init__(specs[0].dtype, specs[1].dtype)
        self._dataset = dataset

    def initialize(self, table: Any) -> Any:
        """Fills the table."""
        empty = [creation.zeros([0], dtype) for dtype in (self.key_dtype, self.value_dtype)]
        keys, values = next(iter(self._dataset.batch(2**62)), empty)
        return raw.LookupTableImportV2(self._handle_of(table), keys, values)


def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = None,
    hasher_spec: Any = ("fasthash", None),
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table of a dataset's pairs of a key and a value."""
    if num_oov_buckets < 0 or (vocab_size is not None and vocab_size < 1):
        raise ValueError("num_oov_buckets cannot be negative, and vocab_size must be positive")
    if tuple(hasher_spec) != ("fasthash", None):
        raise NotImplementedError("Only the default hasher_spec is implemented")
    if vocab_size is not None:
        dataset = dataset.take(vocab_size).apply(assert_cardinality(vocab_size))
    initializer = DatasetInitializer(dataset)
    if num_oov_buckets:
        return lookup.StaticVocabularyTable(initializer, num_oov_buckets, key_dtype)
    if default_value is None:
        default_value = "" if initializer.value_dtype is dtypes.string else -1
    return lookup.StaticHashTable(initializer, default_value)


def index_table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = -1,
    hasher_spec: Any = ("fasthash", None),
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table from each of a dataset's elements to its position."""
    pairs = dataset.enumerate().map(lambda index, key: (key, index))
    return table_from_dataset(pairs, num_oov_buckets, vocab_size, default_value, hasher_spec, key_dtype)
