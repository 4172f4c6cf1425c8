"""Where a variable lies in a larger one, under whose name it is saved."""

from typing import Any


class SaveSliceInfo:
    """The whole variable's name and shape, and this part's offset and shape."""

    def __init__(
        self,
        full_name: Any = None,
        full_shape: Any = None,
        var_offset: Any = None,
        var_shape: Any = None,
        save_slice_info_def: Any = None,
        import_scope: str | None = None,
    ) -> None:
        self.full_name, self.full_shape, self.var_offset, self.var_shape = full_name, full_shape, var_offset, var_shape
        if (saved := save_slice_info_def) is not None:
            self.full_name = f"{import_scope.rstrip('/')}/{saved.full_name}" if import_scope else saved.full_name
            self.full_shape, self.var_offset, self.var_shape = map(
                list, (saved.full_shape, saved.var_offset, saved.var_shape)
            )

    @property
    def spec(self) -> str:
        """The part as a checkpoint's ops take it."""
        from headrace.formats.bundles import slice_text

        return slice_text(self.full_shape, list(zip(self.var_offset, self.var_shape)))

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The SaveSliceInfoDef, or None if the variable is outside `export_scope`."""
        from headrace.formats import schemas

        if export_scope and not self.full_name.startswith(export_scope):
            return None
        name = self.full_name.removeprefix(f"{export_scope}/") if export_scope else self.full_name
        sizes = {field: getattr(self, field) for field in ("full_shape", "var_offset", "var_shape")}
        return schemas.SaveSliceInfoDef(full_name=name, **sizes)
