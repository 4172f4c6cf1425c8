"""Options of saving and loading. Those about devices change nothing: the calling process reads and writes."""

import dataclasses
import enum
from typing import Any


class VariablePolicy(enum.Enum):
    """How the devices of variables are saved."""

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"

    @staticmethod
    def from_obj(obj: Any) -> "VariablePolicy":
        """The policy that `obj` is or names."""
        return VariablePolicy(obj.lower() if isinstance(obj, str) else obj)


@dataclasses.dataclass
class CheckpointOptions:
    """Options of tf.train.Checkpoint. Every save has finished when it returns."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Any = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None


@dataclasses.dataclass
class LoadOptions:
    """Options of tf.saved_model.load."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False


@dataclasses.dataclass
class SaveOptions:
    """Options of tf.saved_model.save."""

    namespace_whitelist: Any = None
    save_debug_info: bool = False
    function_aliases: Any = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Any = None

    def __post_init__(self) -> None:
        for name in ("save_debug_info", "experimental_image_format"):
            if getattr(self, name):
                raise NotImplementedError(f"SaveOptions({name}=...) is not implemented")
        self.experimental_variable_policy = VariablePolicy.from_obj(self.experimental_variable_policy)
