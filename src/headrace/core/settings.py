"""The switches of tf.config and tf.debugging, which hold for the whole process."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Settings:
    soft_device_placement: bool = True
    device_policy: str = "silent"
    synchronous: bool = True
    deterministic: bool = False
    tensor_float_32: bool = True
    filter_tracebacks: bool = True
    inter_op_threads: int = 0
    jit: str = ""
    mixed_precision: bool = False
    promotion: str = "off"
    optimizer: dict[str, Any] = field(
        default_factory=lambda: {"disable_model_pruning": False, "disable_meta_optimizer": False}
    )


settings = Settings()
