"""The datasets of tf.compat.v1.data, which also make iterators for sessions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.data import experimental, file_datasets, legacy_iterators, recipes
from headrace.data.dataset import DatasetV2
from headrace.data.legacy_structures import Described


def _legacy(function: Callable[..., Any]) -> Any:
    """The same function, whose result is a DatasetV1 where it was a dataset."""

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return (
            DatasetV1Adapter(result) if isinstance(result, DatasetV2) and not isinstance(result, DatasetV1) else result
        )

    return adapted


class DatasetV1(Described, DatasetV2):
    """A Dataset with TensorFlow 1's methods. So is every dataset that is made from it."""

    __module__ = DatasetV2.__module__

    def make_one_shot_iterator(self) -> Any:
        """An iterator that starts by itself, once in each session."""
        return legacy_iterators.make_one_shot_iterator(self)

    def make_initializable_iterator(self, shared_name: str | None = None) -> Any:
        """An iterator that starts whenever its `initializer` is run."""
        return legacy_iterators.make_initializable_iterator(self, shared_name)

    @staticmethod
    def from_sparse_tensor_slices(sparse_tensor: Any) -> Any:
        """For each row of a sparse tensor, its indices, values and shape."""
        return DatasetV1.from_tensor_slices(sparse_tensor).map(lambda row: (row.indices, row.values, row.dense_shape))

    def map_with_legacy_function(
        self,
        map_func: Any,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        use_unbounded_threadpool: bool = False,
    ) -> Any:
        """The same as `map`."""
        return self.map(map_func, num_parallel_calls, deterministic)

    def filter_with_legacy_function(self, predicate: Any) -> Any:
        """The same as `filter`."""
        return self.filter(predicate)


for _name, _member in vars(DatasetV2).items():
    if not _name.startswith("_") and isinstance(_member, staticmethod):
        setattr(DatasetV1, _name, staticmethod(_legacy(_member.__func__)))
    elif not _name.startswith("_") and inspect.isfunction(_member):
        setattr(DatasetV1, _name, _legacy(_member))


class DatasetV1Adapter(DatasetV1):
    __module__ = DatasetV2.__module__

    def __init__(self, dataset: DatasetV2) -> None:
        vars(self).update(vars(dataset), _element_spec=dataset.element_spec, _dataset=dataset)

    def __repr__(self) -> str:
        return repr(self._dataset)  # type: ignore[attr-defined]


class TFRecordDatasetV1(DatasetV1, file_datasets.TFRecordDatasetV2):
    """The records of TFRecord files."""


class TextLineDatasetV1(DatasetV1, file_datasets.TextLineDatasetV2):
    """The lines of text files."""


class FixedLengthRecordDatasetV1(DatasetV1, file_datasets.FixedLengthRecordDatasetV2):
    """The records of files in which each has `record_bytes` bytes."""


class CsvDatasetV1(DatasetV1, file_datasets.CsvDatasetV2):
    """The rows of CSV files."""


class SqlDatasetV1(DatasetV1, file_datasets.SqlDatasetV2):
    """The rows that a query of an SQLite database gives."""


class RandomDatasetV1(DatasetV1, experimental.RandomDatasetV2):
    """Random integers below 2**32, without end."""


counter, make_csv_dataset = _legacy(experimental.counter), _legacy(recipes.make_csv_dataset)
make_batched_features_dataset = _legacy(recipes.make_batched_features_dataset)
choose_from_datasets = _legacy(experimental.choose_from_datasets)
sample_from_datasets = _legacy(experimental.sample_from_datasets)
