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
    "experimental.dlpack": {"api.dlpack": "from_dlpack to_dlpack"},
    "experimental.numpy": {
        "api.tnp.behavior": "experimental_enable_numpy_behavior",
        "api.tnp.constants": """bool_ complex128 complex64 complex_=complex128 e finfo float16 float32 float64
            float_=float64 iinfo inexact inf int16 int32 int64 int8 int_=int64 issubdtype newaxis object_ pi
            string_=bytes_ uint16 uint32 uint64 uint8 unicode_=str_""",
        "api.tnp.creation": """arange array ascontiguousarray copy diag diag_indices diagflat empty empty_like eye full
            full_like geomspace identity ix_ linspace logspace meshgrid ones ones_like tri tril triu vander zeros
            zeros_like""",
        "api.tnp.elementwise": """abs absolute add allclose angle arccos arccosh arcsin arcsinh arctan arctan2 arctanh
            around array_equal bitwise_and bitwise_not bitwise_or bitwise_xor cbrt ceil clip conj conjugate cos cosh
            deg2rad divide divmod equal exp exp2 expm1 fabs fix float_power floor floor_divide gcd greater greater_equal
            heaviside hypot imag isclose iscomplex iscomplexobj isfinite isinf isnan isneginf isposinf isreal isrealobj
            lcm less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor
            maximum minimum mod multiply negative nextafter nonzero not_equal polyval positive power rad2deg real
            reciprocal remainder round=around select sign signbit sin sinc sinh sqrt square subtract tan tanh
            true_divide where""",
        "api.tnp.products": "cross dot einsum inner kron matmul outer tensordot vdot",
        "api.tnp.promotion": "asanyarray=asarray asarray promote_types result_type",
        "api.tnp.reductions": """all=all_ amax amin any=any_ argmax argmin argsort average count_nonzero cumprod cumsum
            diff max=max_ mean min=min_ nanmean nanprod nansum prod ptp sort std sum=sum_ trace var""",
        "api.tnp.shaping": """append atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to compress concatenate
            diagonal dsplit dstack expand_dims flatten flip fliplr flipud hsplit hstack isscalar moveaxis ndim pad ravel
            repeat reshape roll rot90 shape size split squeeze stack swapaxes take take_along_axis tile transpose vsplit
            vstack""",
        "core.tensor": "ndarray=Tensor",
    },
    "experimental.numpy.random": {"api.tnp.random": "poisson rand randint randn random seed standard_normal uniform"},
    "python.ops.numpy_ops.np_config": {"api.tnp.behavior": "enable_numpy_behavior=experimental_enable_numpy_behavior"},
    "types.experimental": {
        "function.signatures": """AtomicFunction Callable=TypedCallable FunctionType SupportsTracingProtocol TensorLike
            TraceType""",
    },
    "test": {"autodiff.checking": "compute_gradient"},
}
