"""The GPU that code is generated for."""

from typing import NamedTuple


class Card(NamedTuple):
    capability: tuple[int, int]
    tensor_float_32: bool = False  # whether products may round float32 operands to ten bits
    deterministic: bool = False  # whether sums must keep their order

    @property
    def has_tensor_cores(self) -> bool:
        """Those of Ampere or later, which take TF32 and bfloat16."""
        return self.capability >= (8, 0)
