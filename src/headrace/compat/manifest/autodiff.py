"""Gradients, functional control flow, AutoGraph and the NumPy interface."""

NAMES = {
    "": {
        "api.callbacks": "numpy_function py_function",
        "api.critical_section": "CriticalSection",
        "api.functional": "foldl foldr map_fn scan vectorized_map",
        "autodiff.custom": "custom_gradient grad_pass_through recompute_grad",
        "autodiff.registration": "RegisterGradient no_gradient",
        "autodiff.symbolic": "AggregationMethod gradients hessians",
        "autodiff.tape": "GradientTape UnconnectedGradients",
        "function.branches": "case",
    },
    "autodiff": {"autodiff.forward": "ForwardAccumulator", "autodiff.tape": "GradientTape"},
    "autograph": {"function.autograph.public": "set_verbosity to_code to_graph trace"},
    "autograph.experimental": {"function.autograph.public": "Feature"},
    "test": {"autodiff.checking": "compute_gradient"},
}
