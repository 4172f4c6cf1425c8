"""tf.function: one trace for each kind of argument."""

import functools
import inspect
import sys
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from headrace.autodiff.tape import variable_accessed
from headrace.core import context, errors, locks, nest, shapes
from headrace.core.context import state
from headrace.core.graph import Graph
from headrace.core.registry import raw
from headrace.core.shapes import TensorShape
from headrace.core.specs import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor, SymbolicTensor, is_tensor
from headrace.function import arguments
from headrace.function.arguments import Arguments, Form, Placeholders
from headrace.function.concrete import TracedFunction
from headrace.function.parameters import Parameters, fitted
from headrace.function.retracing import RetraceWatch
from headrace.function.signatures import AtomicFunction, FunctionType, TypedCallable
from headrace.function.tracing import as_graph_value, tensors_in, with_tensors

_MAX_REMEMBERED_CALLS = 4096
_run_eagerly = False


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every tf.function call its Python function directly, for debugging."""
    global _run_eagerly
    _run_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    """Whether `run_functions_eagerly` is on."""
    return _run_eagerly


class ConcreteFunction(TracedFunction, TypedCallable):
    """One trace of a tf.function, which takes the same arguments."""

    __module__ = "tensorflow.python.eager.polymorphic_function.concrete_function"
    is_one_call = True
    _function: "Function | None" = None  # what makes other traces, for calls that this one cannot serve

    def __init__(
        self, function: "Function", args: tuple[Any, ...], kwargs: dict[str, Any], call: Arguments, forms: list[Form]
    ) -> None:
        self._parameters, self._key, self.forms = function._parameters, call.key, forms
        self._closed_over = call.closed_over
        self._given_names = [leaf.name for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, TensorSpec)]
        graph = Graph(self._parameters.name, state.graph)
        placeholders = Placeholders(graph, forms, call.closed_over)
        with graph.as_default(), context.overridden(autograph=function._autograph):
            args = tuple([placeholders.substitute(arg, self._parameters.name_of(i)) for i, arg in enumerate(args)])
            kwargs = {name: placeholders.substitute(kwargs[name], name) for name in sorted(kwargs)}
            weak = arguments.weak_parts(call.key)
            self._signature = nest.map_structure(lambda x: weak.get(id(x)) or _described(x), (args, kwargs))
            self.weak_arguments = list(weak.values())
            for param, value in zip(placeholders.params, call.tensors):
                param.op.attrs["_first_value"] = value  # for variables that take their first value from it
            leaves = list(map(id, nest.flatten((args, kwargs))))
            try:
                result = nest.map_structure(as_graph_value, function._converted()(*args, **kwargs))
            finally:
                for param in placeholders.params:
                    del param.op.attrs["_first_value"]
                if aliased := arguments.aliased_handles(call.variables, graph):
                    raise arguments.ClosedOver(aliased)
            if leaves != list(map(id, nest.flatten((args, kwargs)))):
                problem = f"{graph.name}() changes a list or dict that it is given, which the caller would not see"
                raise ValueError(errors.describe(problem, errors.user_site(), "change a copy, and return that"))
            result = with_tensors(result, [raw.Identity(y) for y in tensors_in(result)])
        super().__init__(graph, placeholders.params, result)
        vars(graph).update(inputs=self.inputs, outputs=self.outputs, structured_outputs=self.structured_outputs)
        self.name = graph.name

    @functools.cached_property
    def structured_input_signature(self) -> Any:
        """Until this is asked for, the trace does not keep the Python objects among its arguments alive."""
        weak = set(map(id, self.weak_arguments))
        signature = nest.map_structure(lambda x: x() if id(x) in weak else x, self._signature)
        vars(self.graph)["structured_input_signature"] = signature
        return signature

    def handed_out(self) -> "ConcreteFunction":
        """Itself, now holding its arguments, since a caller may leave them out."""
        _ = self.structured_input_signature
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._function is None:
            return self.call_with(self.checked_arguments(args, kwargs))
        # A trace holds for its shapes, and for one pattern of which variables are the same.
        args, kwargs, resized = self._completed(args, kwargs, resizable=self._function.input_signature is None)
        call = Arguments(args, kwargs, self._closed_over)
        if call.key == self._key and not resized and not arguments.aliased_handles(call.variables, self.graph):
            return self.call_with(call)
        if arguments.key_of_kinds(args, kwargs) != arguments.key_of_kinds(*self.structured_input_signature):
            raise self._other_values()
        call = Arguments(args, kwargs, self._function._closed_over)
        return self._function._choose(args, kwargs, call).call_with(call)

    def _other_values(self) -> TypeError:
        return TypeError(f"{self.name}() was traced for other Python values: {self.structured_input_signature}")

    def checked_arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """The arguments of a call that this trace serves."""
        positional, by_name = self._completed(args, kwargs)[:2]
        call = Arguments(positional, by_name, self._closed_over)
        if call.key != self._key:
            raise self._other_values()
        return call

    def _completed(self, args: Sequence[Any], kwargs: dict[str, Any], *, resizable: bool = False) -> tuple[Any, ...]:
        """Also the Python values that the trace is fixed to, if they were left out; and whether a shape differs."""
        traced_args, traced_kwargs = self.structured_input_signature
        names = [self._parameters.name_of(position) for position in range(len(traced_args))]
        given, specs = dict(zip(names, args)), dict(zip(names, traced_args)) | traced_kwargs
        by_spec_name = {spec.name: name for name, spec in specs.items() if isinstance(spec, TensorSpec)}
        given |= {name if name in specs else by_spec_name.get(name, name): value for name, value in kwargs.items()}
        missing = [
            name
            for name in specs.keys() - given.keys()
            if any(isinstance(x, TypeSpec) for x in nest.flatten(specs[name]))
        ]
        if missing or len(args) > len(names) or given.keys() - specs.keys():
            raise TypeError(
                f"{self.name}() takes the arguments {', '.join(specs)}, but got {len(args)} and {list(kwargs)}"
            )
        resized = False
        for name, value in given.items():
            if type(value) is EagerTensor and isinstance(spec := specs[name], TensorSpec):
                if value.dtype != spec.dtype:
                    problem = f"{self.name}() was traced for {spec.dtype.name} {name}, not {value.dtype.name}"
                    raise errors.InvalidArgumentError(None, None, errors.describe(problem, errors.user_site()))
                if resizable and not shapes.compatible(spec.shape._dims, value._dims):
                    specs[name], resized = TensorSpec(None, spec.dtype), True
        values = {name: fitted(spec, given[name], name) if name in given else spec for name, spec in specs.items()}
        return tuple([values[name] for name in names]), {name: values[name] for name in traced_kwargs}, resized

    def call_with(self, call: Arguments) -> Any:
        """Runs on arguments that have been checked."""
        for variable in call.variables:
            variable_accessed(variable)
        return self.call(call.tensors)

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple(self.graph.variables.values())

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple([variable for variable in self.variables if variable.trainable])

    @property
    def output_shapes(self) -> Any:
        return nest.map_structure(lambda spec: getattr(spec, "shape", TensorShape(None)), self.output_specs)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_structure(lambda spec: getattr(spec, "dtype", None), self.output_specs)

    @property
    def function_type(self) -> FunctionType:
        def as_given(leaf: Any) -> Any:
            is_renamed = isinstance(leaf, TensorSpec) and leaf.name not in self._given_names
            return TensorSpec(leaf.shape, leaf.dtype) if is_renamed else leaf

        args, kwargs = nest.map_structure(as_given, self.structured_input_signature)
        positional = {self._parameters.name_of(position): arg for position, arg in enumerate(args)}
        kinds = dict.fromkeys(positional, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        kinds |= dict.fromkeys(kwargs, inspect.Parameter.KEYWORD_ONLY)
        return FunctionType.of_trace(kinds, positional | kwargs, self.output_specs, self.captured_inputs)

    @property
    def inference_fn(self) -> AtomicFunction:
        return AtomicFunction(self)

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The parameters and results as text."""
        return repr(self.function_type) if verbose else str(self.function_type)

    def __str__(self) -> str:
        return f"ConcreteFunction {self.function_type!r}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.function_type} at 0x{id(self):X}>"


def _described(value: Any) -> Any:
    if type(value) is SymbolicTensor:
        return TensorSpec.from_tensor(value)
    return value._type_spec if isinstance(value, CompositeTensor) else value


class Function(TypedCallable):
    """A Python function that runs as compiled graphs."""

    __module__ = "tensorflow.python.eager.polymorphic_function.polymorphic_function"

    def __init__(
        self,
        python_function: Callable[..., Any],
        name: str | None = None,
        input_signature: Sequence[Any] | None = None,
        autograph: bool = True,
        reduce_retracing: bool = False,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"tf.function takes a callable, not {python_function!r}")
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(spec, TypeSpec) for spec in nest.flatten(input_signature))
        ):
            raise TypeError(
                f"input_signature must be a list or tuple of tf.TensorSpec, possibly nested; not {input_signature!r}"
            )
        functools.update_wrapper(self, python_function, updated=())
        self.python_function, self._autograph, self._reduce_retracing = python_function, autograph, reduce_retracing
        self.input_signature = None if input_signature is None else tuple(input_signature)
        self.name = name or getattr(python_function, "__name__", "function")
        self._traces: dict[Any, list[ConcreteFunction]] = {}
        self._chosen: dict[Any, ConcreteFunction] = {}
        self._closed_over: dict[int, Any] = {}  # replaced, never changed: each trace keeps the one of its time
        self._methods: dict[int, Function] = {}
        self._lock = locks.renewed(threading.RLock())
        self._trace_count = self._call_count = 0
        self._has_traced = False
        self._watch = RetraceWatch()

    @functools.cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.python_function, self.name)

    @property
    def __signature__(self) -> inspect.Signature:
        return self._parameters.signature

    @property
    def function_spec(self) -> Any:
        """The parameters, in the form that Keras 2 and Hub read."""
        spec = inspect.getfullargspec(self)
        return types.SimpleNamespace(fullargspec=spec, arg_names=spec.args, input_signature=self.input_signature)

    @property
    def _options(self) -> tuple[Any, ...]:
        return self.name, self.input_signature, self._autograph, self._reduce_retracing

    def _decorate(self, decorator: Callable[[Any], Any]) -> None:
        """Wraps the Python function in place, as Sonnet does to a module's methods."""
        self.python_function = decorator(self.python_function)

    def _converted(self) -> Callable[..., Any]:
        if not self._autograph:
            return self.python_function
        from headrace.function.autograph.conversion import converted

        return converted(self.python_function, requested=True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _run_eagerly and state.graph is None:
            return self.python_function(*args, **kwargs)
        try:
            args, kwargs = self._parameters.bind(args, kwargs)
            if self.input_signature is not None:
                args = self._fit_signature(args)
            call = Arguments(args, kwargs, self._closed_over)
            self._call_count += 1
            concrete = self._chosen.get((call.key, state.distribution, state.placement, *call.forms))
            if concrete is None or (call.variables and arguments.aliased_handles(call.variables, concrete.graph)):
                concrete = self._choose_for_call(args, kwargs, call)
            return concrete.call_with(call)
        except Exception as error:
            errors.hide_frames(error)
            raise

    def _choose_for_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], call: Arguments) -> ConcreteFunction:
        before, chosen = self._trace_count, self._choose(args, kwargs, call)
        if self._trace_count > before and state.graph is None:
            given = {self._parameters.name_of(position): arg for position, arg in enumerate(args)} | kwargs
            self._watch.traced(self.name, self._call_count, given)
        return chosen

    def _fit_signature(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        specs = self.input_signature or ()
        if len(args) < len(specs):
            raise TypeError(f"{self.name}() has an input_signature for {len(specs)} arguments, but got {len(args)}")
        if any(map(is_tensor, nest.flatten(args[len(specs) :]))):
            raise TypeError(f"{self.name}() got tensors beyond the {len(specs)} arguments of its input_signature")
        return (
            *[fitted(spec, arg, self._parameters.name_of(i)) for i, (spec, arg) in enumerate(zip(specs, args))],
            *args[len(specs) :],
        )

    def _choose(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], call: Arguments, *, exactly: bool = False
    ) -> ConcreteFunction:
        """The most specific trace that serves a call, made if there is none."""
        with self._lock:
            traces, forms = self._traces.get((call.key, state.distribution, state.placement), []), call.forms
            for trace in traces if call.variables else ():
                if aliased := arguments.aliased_handles(call.variables, trace.graph):
                    return self._choose(args, kwargs, self._closing_over(aliased, args, kwargs, call), exactly=exactly)
            given = args
            if self.input_signature is not None:
                args = (*self.input_signature, *args[len(self.input_signature) :])
                forms = Arguments(args, kwargs, call.closed_over).forms
            serving = [
                trace
                for trace in traces
                if (trace.forms == forms if exactly else all(map(arguments.covers, trace.forms, forms)))
            ]
            if not serving:
                for trace in traces if self._reduce_retracing else ():
                    wider = list(map(arguments.common, trace.forms, forms))
                    forms = forms if any(form is None for form in wider) else wider
                try:
                    serving = [context.unwinding(self._trace, args, kwargs, call, forms)]
                except arguments.ClosedOver as found:
                    self._trace_count -= 1
                    call = self._closing_over(found.args[0], given, kwargs, call)
                    return self._choose(given, kwargs, call, exactly=exactly)
                if any(type(x) is SymbolicTensor for x in serving[0].captured_inputs):
                    return serving[0]  # it closes over a graph that is being traced, and serves only there
                self._remember(call, serving[0])
            chosen = functools.reduce(lambda a, b: b if all(map(arguments.covers, a.forms, b.forms)) else a, serving)
            if len(self._chosen) >= _MAX_REMEMBERED_CALLS:
                self._chosen.clear()
            self._chosen[(call.key, state.distribution, state.placement, *call.forms)] = chosen
            return chosen

    def _closing_over(self, handles: dict[int, Any], args: Any, kwargs: Any, call: Arguments) -> Arguments:
        """From now on these variables are passed as themselves. `call` changes in place, since the caller runs it."""
        self._closed_over = self._closed_over | handles
        Arguments.__init__(call, args, kwargs, self._closed_over)
        return call

    def _remember(self, call: Arguments, trace: ConcreteFunction) -> None:
        trace.graph.outer = None
        key, traces, chosen = (call.key, state.distribution, state.placement), self._traces, self._chosen
        traces.setdefault(key, []).append(trace)
        chosen.clear()

        def forget(_: Any) -> None:
            traces.pop(key, None)
            chosen.clear()

        vars(trace)["_watches"] = [
            weakref.ref(argument(), forget) for argument in trace.weak_arguments if argument() is not None
        ]

    def _trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], call: Arguments, forms: list[Form]
    ) -> ConcreteFunction:
        """Only the first whole trace may make variables. It is then done again, to see that it does not always."""
        self._trace_count += 1
        created: list[Any] = []

        def note(create: Callable[..., Any], **options: Any) -> Any:
            if not self._has_traced:
                created.append(options)
            elif state.graph is not None:
                problem = f"{self.name}() makes a new tf.Variable each time that it is traced"
                remedy = "make it outside the function, or only on the first call"
                raise ValueError(errors.describe(problem, errors.user_site(), remedy))
            return create(**options)

        with context.overridden(variable_creators=(*state.variable_creators, note)):
            trace = ConcreteFunction(self, args, kwargs, call, forms)
        self._has_traced = True
        return self._trace(args, kwargs, call, forms) if created else trace

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, in which a tf.TensorSpec stands for a tensor."""
        if self.input_signature is not None and not args and not kwargs:
            args = self.input_signature
        args, kwargs = self._parameters.bind(args, kwargs)
        if self.input_signature is not None:
            args = self._fit_signature(args)
        trace = self._choose(args, kwargs, Arguments(args, kwargs, self._closed_over), exactly=True)
        unbound = object.__new__(Function)  # since the trace must not keep a method's instance alive
        unbound.__dict__, trace._function = self.__dict__, unbound
        return trace.handed_out()

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self.input_signature is not None:
            self.get_concrete_function()
        found = [trace.handed_out() for traces in list(self._traces.values()) for trace in traces]
        if state.distribution is not context.SAVING:
            return found
        return list({(trace._key, *trace.forms): self._undistributed(trace) for trace in found}.values())

    def _undistributed(self, trace: ConcreteFunction) -> ConcreteFunction:
        if not any(hasattr(variable, "_distributed_container") for variable in trace.variables):
            return trace
        args, kwargs = trace.structured_input_signature
        return self.get_concrete_function(*args, **kwargs)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {f"trace_{n}": trace for n, trace in enumerate(self._list_all_concrete_functions())}

    def experimental_get_tracing_count(self) -> int:
        """How often the function has been traced."""
        return self._trace_count

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """The signature of every trace as text."""
        return "\n\n".join(trace.pretty_printed_signature(verbose) for trace in self._list_all_concrete_functions())

    @property
    def function_type(self) -> FunctionType:
        return FunctionType.from_callable(self.python_function)

    def experimental_get_compiler_ir(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        """A function from a stage's name to the text of the program for these arguments."""
        from headrace.function.compiler_ir import compiler_ir

        trace = self.get_concrete_function(*args, **kwargs)
        given = (
            [] if self.input_signature else Arguments(*self._parameters.bind(args, kwargs), self._closed_over).tensors
        )
        inputs = [x if type(x) is EagerTensor else param for x, param in zip(given, trace.inputs)]
        count = len(trace.inputs) - len(trace.captured_inputs)
        return compiler_ir(trace.subgraph, [*inputs, *trace.inputs[len(inputs) : count], *trace.captured_inputs])

    def __reduce__(self) -> Any:
        """A copy has no traces. A function that decorates a module's own is pickled by its name."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Function, (self.python_function, *self._options)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """Each instance has traces of its own, which do not keep it alive."""
        if instance is None:
            return self
        with self._lock:
            key = id(instance)
            if key not in self._methods:
                method = _WeakMethod(self.python_function, weakref.ref(instance))
                self._methods[key] = Function(method, *self._options)
                weakref.finalize(instance, self._methods.pop, key)
            return _BoundFunction(self._methods[key], instance)


class _WeakMethod:
    def __init__(self, function: Callable[..., Any], instance: Callable[[], Any]) -> None:
        self._function, self._instance = function, instance
        self.__name__, self.__doc__ = getattr(function, "__name__", "method"), function.__doc__
        self.__signature__ = inspect.signature(types.MethodType(function, self))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance(), *args, **kwargs)

    def _with_function(self, convert: Callable[..., Any]) -> "_WeakMethod":
        return _WeakMethod(convert(self._function), self._instance)


class _BoundFunction(Function):
    """A method's Function together with its instance, which it keeps alive as a bound method does."""

    def __init__(self, function: Function, instance: Any) -> None:
        self.__dict__, self._owner = function.__dict__, instance

    __slots__ = ("_owner",)

    def __reduce__(self) -> Any:
        return getattr, (self._owner, self.name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self


class _Implementation(Function):
    """One of a library's versions of a function for different devices. Only the one that is called is ever traced."""

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Any:
        return _Offered(functools.partial(super().get_concrete_function, *args, **kwargs))


class _Offered:
    def __init__(self, trace: Callable[[], ConcreteFunction]) -> None:
        self._trace = trace

    def add_to_graph(self, g: Any = None, overwrite: bool = False) -> None:
        """The compiler makes the code for each device, so it has no use for the offer."""

    add_gradient_functions_to_graph = add_to_graph

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trace(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._trace()(*args, **kwargs)


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """Traces `func` into a graph and compiles that. Every function is compiled, whatever `jit_compile` says."""
    if experimental_autograph_options:
        from headrace.function.autograph.public import check_features

        check_features(experimental_autograph_options)

    def decorate(python_function: Callable[..., Any]) -> Function:
        relaxes = bool(reduce_retracing or experimental_relax_shapes)
        kind = _Implementation if "api_implements" in (experimental_attributes or ()) else Function
        return kind(python_function, None, input_signature, autograph, relaxes)

    return decorate if func is None else decorate(func)
