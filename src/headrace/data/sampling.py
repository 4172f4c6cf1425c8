"""Datasets that draw at random from others."""

from collections.abc import Callable
from typing import Any

from headrace.api import creation, indexing, random, shaping
from headrace.api.arithmetic import cast
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.core.static_values import constant_value
from headrace.data.dataset import DatasetV2

_ESTIMATE_EVERY = 32  # elements
_PRIOR_COUNT = 10  # of each class, before any is seen


def _choice(logits: Any, seed: Any) -> Any:
    return raw.Squeeze(raw.StatelessMultinomial(logits[None], 1, seed), axis=[0, 1])


def sample(datasets: Any, weights: Any, seed: Any, stop_on_empty: bool, rerandomize: bool | None) -> DatasetV2:
    if not datasets:
        raise ValueError("datasets cannot be empty")
    if isinstance(weights, DatasetV2):
        choices = DatasetV2.zip(weights.map(lambda *p: raw.Log(p if len(p) > 1 else p[0])), _pairs(seed, rerandomize))
        return DatasetV2.choose_from_datasets(datasets, choices.map(_choice), stop_on_empty)
    weights = convert_to_tensor([1.0] * len(datasets) if weights is None else weights)
    if not weights.shape.is_compatible_with([len(datasets)]):
        raise ValueError(f"There are {len(datasets)} datasets, but weights has shape {weights.shape}")
    if weights.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"weights must be float32 or float64, not {weights.dtype.name}")
    if (known := constant_value(weights)) is not None:  # a dataset that is never drawn from would never end
        datasets = [dataset for dataset, weight in zip(datasets, known) if weight > 0] or datasets[:1]
        weights = convert_to_tensor(known[known > 0])
    if len(datasets) == 1:
        return datasets[0]
    logits = raw.Log(weights)
    choices = _pairs(seed, rerandomize).map(lambda pair: _choice(logits, pair))
    return DatasetV2.choose_from_datasets(datasets, choices, stop_on_empty)


def _pairs(seed: Any, rerandomize: bool | None) -> DatasetV2:
    return DatasetV2.random(seed, rerandomize).batch(2)


def _estimates(classes: DatasetV2, count: Any) -> DatasetV2:
    """For each element, the share of each class up to the end of its stretch."""

    def update(seen: Any, some: Any) -> Any:
        seen += raw.Sum(indexing.one_hot(some, count, dtype=dtypes.int64), 0)
        shares = cast(seen / raw.Sum(seen, 0), dtypes.float32)
        return seen, shaping.tile(shares[None], [creation.size(some), 1])

    first = creation.fill([count], convert_to_tensor(_PRIOR_COUNT, dtypes.int64))
    return classes.batch(_ESTIMATE_EVERY).scan(first, update).unbatch()


def resample(dataset: DatasetV2, class_func: Callable[..., Any], target: Any, initial: Any, seed: Any) -> DatasetV2:
    """Mixes the dataset as it is, for the share that every class keeps, with a thinned copy for the rest."""
    target, classes = cast(convert_to_tensor(target), dtypes.float32), dataset.map(class_func)
    if initial is None:
        shares = _estimates(classes, target.shape[0] or creation.size(target))
    else:
        shares = DatasetV2.from_tensors(cast(convert_to_tensor(initial), dtypes.float32)).repeat()

    def odds(share: Any) -> Any:
        ratios = target / (share + 1.1754944e-38)
        least = raw.Min(ratios, 0)
        return (ratios - least) / (raw.Max(ratios, 0) - least), raw.Minimum(least, 1.0)

    def is_kept(chances: Any, pair: Any) -> Any:
        return random.uniform([], seed=seed) < indexing.gather(chances[0], pair[0])

    chances = shares.map(odds)
    labelled = dataset._map_whole(lambda x: (_class_of(class_func, x), x))
    thinned = DatasetV2.zip(chances, labelled).filter(is_kept).map(lambda _, pair: pair)
    return sample([labelled, thinned], chances.map(lambda _, least: (least, 1 - least)), seed, True, None)


def _class_of(class_func: Callable[..., Any], element: Any) -> Any:
    return class_func(*element) if type(element) is tuple else class_func(element)
