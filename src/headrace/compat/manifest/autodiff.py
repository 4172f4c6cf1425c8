"""Gradients and functional control flow."""

NAMES = {
    "": {
        "api.functional": "map_fn numpy_function scan",
        "autodiff.custom": "custom_gradient",
        "autodiff.tape": "GradientTape UnconnectedGradients",
    },
    "autodiff": {"autodiff.tape": "GradientTape"},
}
