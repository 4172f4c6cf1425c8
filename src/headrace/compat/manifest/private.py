"""What Keras and other libraries import, and where pickle looks for our classes."""

NAMES = {
    "__internal__": {"core.graph": "FuncGraph", "core.specs": "CompositeTensor", "core.tensor": "EagerTensor"},
    "__internal__.distribute": {"distribute.strategy": "strategy_supports_no_merge_call"},
    "__internal__.distribute.interim": {"distribute.strategy": "maybe_merge_call"},
    "__internal__.eager_context": {"core.context": "eager_mode"},
    "__internal__.smart_cond": {"function.branches": "smart_cond"},
    "__internal__.tf2": {"api.config": "enabled=tf2_enabled"},
    "__internal__.tracking": {"core.trackable": "AutoTrackable Trackable no_automatic_dependency_tracking"},
    "__internal__.types": {"core.tensor": "Tensor=TensorLike"},
    "compiler.tf2xla.python.xla": {"api.indexing": "dynamic_update_slice"},
    "python.data.ops.dataset_ops": {"data.dataset": "DatasetV2"},
    "python.data.ops.iterator_ops": {"data.iterators": "Iterator"},
    "python.data.ops.optional_ops": {"data.iterators": "Optional"},
    "python.eager.backprop": {"autodiff.tape": "GradientTape"},
    "python.eager.context": {"core.context": "async_wait eager_mode executing_eagerly"},
    "python.eager.polymorphic_function.concrete_function": {"function.polymorphic": "ConcreteFunction"},
    "python.eager.polymorphic_function.polymorphic_function": {"function.polymorphic": "Function"},
    "python.framework.dtypes": {
        "core.dtypes": """DType as_dtype bfloat16 bool complex128 complex64 double float16 float32 float64 half int16
            int32 int64 int8 qint16 qint32 qint8 quint16 quint8 resource string uint16 uint32 uint64 uint8 variant""",
    },
    "python.framework.func_graph": {"core.graph": "FuncGraph"},
    "python.framework.indexed_slices": {"core.indexed_slices": "IndexedSlices"},
    "python.framework.ops": {
        "api.scopes": "name_scope",
        "core.graph": "Graph Operation",
        "core.tensor": "EagerTensor SymbolicTensor",
    },
    "python.framework.sparse_tensor": {"api.sparse.tensor": "SparseTensor SparseTensorSpec SparseTensorValue"},
    "python.framework.tensor": {"core.specs": "TensorSpec", "core.tensor": "Tensor"},
    "python.framework.tensor_shape": {"core.shapes": "TensorShape"},
    "python.framework.tensor_util": {"core.static_values": "constant_value"},
    "python.framework.type_spec": {"core.specs": "BatchableTypeSpec TypeSpec type_spec_from_value"},
    "python.framework.type_spec_registry": {"compat.spec_names": "get_name lookup register"},
    "python.module.module": {"api.module": "Module"},
    "python.ops.linalg.sparse.sparse_csr_matrix_ops": {
        "api.sparse.products": """csr_sparse_matrix_to_sparse_tensor sparse_matrix_sparse_mat_mul
            sparse_tensor_to_csr_sparse_matrix""",
    },
    "python.ops.math_ops": {"api.arithmetic": "is_nan"},
    "python.ops.ragged.ragged_tensor": {"api.ragged": "RaggedTensor RaggedTensorSpec"},
    "python.ops.ragged.row_partition": {"api.ragged.partition": "RowPartition RowPartitionSpec"},
    "python.ops.tensor_array_ops": {"api.tensor_array": "TensorArray"},
    "python.ops.variables": {"api.variables": "Variable"},
    "python.trackable.data_structures": {"core.trackable": "ListWrapper _DictWrapper"},
}
