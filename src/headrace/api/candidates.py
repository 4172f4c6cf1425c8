"""Candidate sampling, and the losses that score only the true and the sampled classes."""

from collections.abc import Callable
from typing import Any

from headrace.api import arithmetic, creation, losses, random, shaping
from headrace.api.embeddings import embedding_lookup
from headrace.api.raw_ops import raw_op
from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.registry import raw
from headrace.ops import candidates  # noqa: F401


def _call(op_name: str, seed: int | None, **arguments: Any) -> Any:
    first, second = random.get_seed(seed)
    return raw_op(op_name)(seed=first, seed2=second, **arguments)


def _sampler(kind: str, public_name: str, chance: str) -> Callable[..., Any]:
    def sampler(
        true_classes: Any,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int | None = None,
        name: str | None = None,
    ) -> Any:
        counts = {"num_true": num_true, "num_sampled": num_sampled, "range_max": range_max}
        return _call(f"{kind}CandidateSampler", seed, true_classes=true_classes, unique=unique, name=name, **counts)

    sampler.__name__ = sampler.__qualname__ = f"{public_name}_candidate_sampler"
    sampler.__doc__ = f"Classes drawn {chance}, and the expected counts of the true and the drawn ones."
    return sampler


uniform_candidate_sampler = _sampler("Uniform", "uniform", "evenly")
log_uniform_candidate_sampler = _sampler("LogUniform", "log_uniform", "by Zipf's law")
learned_unigram_candidate_sampler = _sampler("LearnedUnigram", "learned_unigram", "as often as they have been true")


def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Any = (),
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Classes drawn by given weights, and the expected counts of the true and the drawn ones."""
    return _call("FixedUnigramCandidateSampler", **locals())


def all_candidate_sampler(
    true_classes: Any, num_true: int, num_sampled: int, unique: bool, seed: int | None = None, name: str | None = None
) -> Any:
    """Every class below `num_sampled`, each with an expected count of 1."""
    return _call("AllCandidateSampler", **locals())


def compute_accidental_hits(
    true_classes: Any, sampled_candidates: Any, num_true: int, seed: int | None = None, name: str | None = None
) -> Any:
    """The rows and the positions at which a sampled class is a true one, and the lowest float32 for each."""
    return _call("ComputeAccidentalHits", **locals())


def _sampled_logits(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    seed: int | None = None,
) -> tuple[Any, Any]:
    """Targets and logits: `num_true` columns for the true classes, then one for each sampled class."""
    inputs, labels = convert_to_tensor(inputs), raw.Reshape(arithmetic.cast(labels, dtypes.int64), [-1, num_true])
    if sampled_values is None:
        sampled_values = log_uniform_candidate_sampler(labels, num_true, num_sampled, True, num_classes, seed)
    sampled, true_counts, sampled_counts = map(raw.StopGradient, sampled_values)
    sampled = arithmetic.cast(sampled, dtypes.int64)

    def rows(table: Any, classes: Any) -> Any:
        return arithmetic.cast(embedding_lookup(table, classes), inputs.dtype)

    def offsets(classes: Any, counts: Any) -> Any:
        return rows(biases, classes) - raw.Log(arithmetic.cast(counts, inputs.dtype))

    true_logits = raw.Sum(inputs[:, None] * rows(weights, labels), 2) + offsets(labels, true_counts)
    sampled_logits = raw.MatMul(inputs, rows(weights, sampled), transpose_b=True) + offsets(sampled, sampled_counts)
    if remove_accidental_hits:
        hits = raw.Any(raw.Equal(labels[:, :, None], sampled), 1)
        sampled_logits = raw.SelectV2(hits, float(inputs.dtype.min) / 2, sampled_logits)
    targets = [creation.ones_like(true_logits) / num_true, creation.zeros_like(sampled_logits)]
    return shaping.concat(targets, 1), shaping.concat([true_logits, sampled_logits], 1)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    name: str = "nce_loss",
) -> Any:
    """Noise-contrastive estimation: a logistic loss that tells the true classes from sampled ones."""
    scored = _sampled_logits(
        weights, biases, labels, inputs, num_sampled, num_classes, num_true, sampled_values, remove_accidental_hits
    )
    return raw.Sum(losses.sigmoid_cross_entropy_with_logits(*scored), 1, name=name)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    seed: int | None = None,
    name: str = "sampled_softmax_loss",
) -> Any:
    """Softmax cross-entropy over the true classes and a sample of the others."""
    scored = _sampled_logits(
        weights,
        biases,
        labels,
        inputs,
        num_sampled,
        num_classes,
        num_true,
        sampled_values,
        remove_accidental_hits,
        seed,
    )
    return losses.softmax_cross_entropy_with_logits(*scored, name=name)
