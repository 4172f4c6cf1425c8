"""Names that Keras looks up whether or not it uses them. Using one says that it is not implemented."""

from typing import Any


def _absent(name: str, why: str) -> type:
    def refuse(cls: type, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{name} {why}")

    return type(name, (), {"__new__": refuse, "__doc__": f"{name} {why}.", "__module__": __name__})


TPUStrategy = _absent("TPUStrategy", "is outside headrace, which has no TPU support")
Mesh = _absent("Mesh", "is outside headrace, which has no DTensor")
Layout = _absent("Layout", "is outside headrace, which has no DTensor")
MultiWorkerMirroredStrategy = _absent("MultiWorkerMirroredStrategy", "is not implemented in headrace")
