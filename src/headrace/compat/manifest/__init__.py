"""Every name of the `tensorflow` namespace, and where it is defined.

Each module here has `NAMES`, which maps a namespace such as "nn" to modules of headrace and their
names. `public=own` gives a name that differs.
"""

import importlib
import pkgutil

TABLES: dict[str, list[tuple[str, str]]] = {}
for _area in pkgutil.iter_modules(__path__):
    for _namespace, _modules in importlib.import_module(f"{__name__}.{_area.name}").NAMES.items():
        TABLES.setdefault(_namespace, []).extend(_modules.items())

# Namespaces that are Keras's own modules.
_SHORTCUTS = ("initializers", "losses", "metrics", "optimizers")
KERAS = {
    **dict.fromkeys(("keras", "compat.v1.keras"), "keras._tf_keras.keras"),
    **{name: f"keras._tf_keras.keras.{name}" for name in _SHORTCUTS},
}
# The same under TF_USE_LEGACY_KERAS.
KERAS_2 = {
    "keras": "tf_keras.api._v2.keras",
    **{name: f"tf_keras.api._v2.keras.{name}" for name in _SHORTCUTS},
    "compat.v1.keras": "tf_keras.api._v1.keras",
    "compat.v1.layers": "tf_keras.api._v1.keras.__internal__.legacy.layers",
    "compat.v1.nn.rnn_cell": "tf_keras.api._v1.keras.__internal__.legacy.rnn_cell",
}
