"""`tf.lite.experimental.authoring`: checks, while a function is being written, that it can be converted."""

import functools
from typing import Any

from headrace.lite.converter import ConverterError, TFLiteConverter


class CompatibilityError(Exception):
    """The function has ops that cannot be converted."""


class _Checked:
    def __init__(self, target: Any, settings: dict[str, Any], raise_exception: bool) -> None:
        functools.update_wrapper(self, target, updated=())
        self._target, self._settings, self._raises = target, settings, raise_exception
        self._log: list[str] | None = None

    def __get__(self, instance: Any, owner: Any) -> "_Checked":
        if instance is None:
            return self
        bound = _Checked(self._target.__get__(instance, owner), self._settings, self._raises)
        return vars(instance).setdefault(f"_checked_{id(self)}", bound)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._log is None:
            converter = TFLiteConverter.from_concrete_functions([self.get_concrete_function(*args, **kwargs)])
            vars(converter).update(self._settings)
            try:
                converter.convert()
                self._log = []
            except ConverterError as error:
                self._log = [f"COMPATIBILITY ERROR: {error}"]
                print(*self._log)
                if self._raises:
                    raise CompatibilityError(str(error)) from None
        return self._target(*args, **kwargs)

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Any:
        """The trace of the function that is checked."""
        return self._target.get_concrete_function(*args, **kwargs)

    def get_compatibility_log(self) -> list[str]:
        """What the first call found."""
        if self._log is None:
            raise RuntimeError("The function is checked when it is first called")
        return self._log


def compatible(target: Any = None, converter_target_spec: Any = None, **kwargs: Any) -> Any:
    """Decorates a tf.function so that its first call reports the ops that cannot be converted."""
    if target is None:
        return functools.partial(compatible, converter_target_spec=converter_target_spec, **kwargs)
    raises = kwargs.pop("raise_exception", False)
    settings = {
        "target_spec": converter_target_spec,
        "allow_custom_ops": kwargs.pop("converter_allow_custom_ops", None),
    }
    if kwargs:
        raise TypeError(f"compatible() has no argument {next(iter(kwargs))!r}")
    return _Checked(target, {name: value for name, value in settings.items() if value is not None}, raises)
