"""Starting afresh, as Keras's clear_session and its tests do."""

import functools
from typing import Any

from headrace.api import devices, random
from headrace.core.context import executing_eagerly, state


class Context:
    """The state that eager ops share."""

    executing_eagerly = staticmethod(executing_eagerly)

    @property
    def device_spec(self) -> Any:
        """The device that the current scope asks for."""
        return devices.DeviceSpec.from_string(state.device)

    def clear_kernel_cache(self) -> None:
        """Starts every seeded op's sequence again. Compiled kernels hold no state, so they stay."""
        random.restart_streams()


context = functools.cache(Context)


def reset_context() -> None:
    """Forgets the global seed, and how the devices were set up."""
    random.set_seed(None)
    devices.reset()
