"""The strategies as TensorFlow 1 has them."""

from typing import Any

from headrace.data.dataset import DatasetV2
from headrace.distribute import mirrored, multi_worker, strategy


class _OlderMethods:
    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        """Combines a value over the replicas, and along `axis` if that is given."""
        return super().reduce(reduce_op, value, axis)  # type: ignore[misc]

    def experimental_make_numpy_dataset(self, numpy_input: Any, session: Any = None) -> Any:
        """A dataset of the rows of some arrays."""
        return DatasetV2.from_tensor_slices(numpy_input)


class Strategy(_OlderMethods, strategy.Strategy):
    """The base of TensorFlow 1's strategies."""


class MirroredStrategy(Strategy, mirrored.MirroredStrategy):
    """See tf.distribute.MirroredStrategy."""


class OneDeviceStrategy(Strategy, mirrored.OneDeviceStrategy):
    """See tf.distribute.OneDeviceStrategy."""


class CentralStorageStrategy(Strategy, mirrored.CentralStorageStrategy):
    """See tf.distribute.experimental.CentralStorageStrategy."""


class MultiWorkerMirroredStrategy(Strategy, multi_worker.ExperimentalMultiWorkerMirroredStrategy):
    """See tf.distribute.MultiWorkerMirroredStrategy."""
