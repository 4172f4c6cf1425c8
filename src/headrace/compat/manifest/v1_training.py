"""Queues, input pipelines, training loops, layers and feature columns."""

_QUEUES = {"api.queues": "FIFOQueue PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue"}
_RUNNERS = "QueueRunner add_queue_runner start_queue_runners"
_LOSS_SCALES = "DynamicLossScale FixedLossScale LossScale"
_SCALING = {"v1.loss_scales": f"{_LOSS_SCALES} MixedPrecisionLossScaleOptimizer enable_mixed_precision_graph_rewrite"}
_KINDS = "hash_bucket", "identity", "vocabulary_list"
_CATEGORICAL = " ".join(
    [
        *(f"categorical_column_with_{kind}" for kind in _KINDS),
        "crossed_column weighted_categorical_column",
        *(f"sequence_categorical_column_with_{kind}" for kind in (*_KINDS, "vocabulary_file")),
    ]
)
_DENSE = "bucketized_column embedding_column indicator_column numeric_column sequence_numeric_column"
_INTERFACES = """DenseColumn FeatureColumn FeatureTransformationCache SequenceDenseColumn StateManager
    deserialize_feature_column serialize_feature_column"""
_WRAPPERS = (
    "RNNCellDeviceWrapper=DeviceWrapper RNNCellDropoutWrapper=DropoutWrapper RNNCellResidualWrapper=ResidualWrapper"
)

NAMES = {
    "__internal__.feature_column": {"v1.feature_columns.base": _INTERFACES},
    "compat.v1": _QUEUES
    | {
        "v1.accumulators": "ConditionalAccumulator ConditionalAccumulatorBase SparseConditionalAccumulator",
        "v1.partitions": "fixed_size_partitioner min_max_variable_partitioner variable_axis_size_partitioner",
        "v1.readers": "FixedLengthRecordReader IdentityReader ReaderBase TFRecordReader TextLineReader WholeFileReader",
    },
    "compat.v1.feature_column": {
        "v1.feature_columns.base": "make_parse_example_spec",
        "v1.feature_columns.categorical": f"{_CATEGORICAL} categorical_column_with_vocabulary_file=vocabulary_file_v1",
        "v1.feature_columns.dense": f"{_DENSE} shared_embedding_columns",
        "v1.feature_columns.models": "input_layer linear_model",
    },
    "compat.v1.io": {
        "api.queues": "PaddingFIFOQueue PriorityQueue QueueBase RandomShuffleQueue",
        "v1.input_queues": "match_filenames_once",
        "v1.readers": "TFRecordCompressionType",
    },
    "compat.v1.layers": {
        "v1.layers.base": "Layer",
        "v1.layers.core": "BatchNormalization Dense Dropout Flatten batch_normalization dense dropout flatten",
        "v1.layers.windows": """AveragePooling1D AveragePooling2D AveragePooling3D Conv1D Conv2D Conv2DTranspose Conv3D
            Conv3DTranspose MaxPooling1D MaxPooling2D MaxPooling3D SeparableConv1D SeparableConv2D average_pooling1d
            average_pooling2d average_pooling3d conv1d conv2d conv2d_transpose conv3d conv3d_transpose max_pooling1d
            max_pooling2d max_pooling3d separable_conv1d separable_conv2d""",
    },
    "compat.v1.metrics": {
        "v1.metrics": """mean_cosine_distance mean_iou mean_per_class_accuracy mean_relative_error mean_tensor
            percentage_below""",
        "v1.ranking_metrics": """auc average_precision_at_k false_negatives_at_thresholds false_positives_at_thresholds
            precision_at_k precision_at_thresholds precision_at_top_k recall_at_k recall_at_thresholds recall_at_top_k
            sensitivity_at_specificity sparse_average_precision_at_k=average_precision_at_k
            sparse_precision_at_k=precision_at_k specificity_at_sensitivity true_negatives_at_thresholds
            true_positives_at_thresholds""",
    },
    "compat.v1.mixed_precision": _SCALING,
    "compat.v1.mixed_precision.experimental": {"v1.loss_scales": _LOSS_SCALES},
    "compat.v1.nn": {
        "v1.layers.recurrences": """bidirectional_dynamic_rnn dynamic_rnn raw_rnn static_bidirectional_rnn static_rnn
            static_state_saving_rnn""",
    },
    "compat.v1.nn.rnn_cell": {
        "v1.layers.cells": "BasicLSTMCell BasicRNNCell GRUCell LSTMCell LSTMStateTuple MultiRNNCell RNNCell",
        "v1.layers.wrappers": "DeviceWrapper DropoutWrapper ResidualWrapper",
    },
    "compat.v1.python_io": {"v1.readers": "TFRecordCompressionType"},
    "compat.v1.queue": _QUEUES,
    "compat.v1.sparse": {"v1.accumulators": "SparseConditionalAccumulator"},
    "compat.v1.summary": {
        "v1.summaries": """all_v2_summary_ops audio histogram image initialize merge merge_all scalar tensor_summary
            text""",
    },
    "compat.v1.train": {
        "v1.accumulators": "SyncReplicasOptimizer",
        "v1.hooks": """CheckpointSaverHook CheckpointSaverListener FeedFnHook FinalOpsHook GlobalStepWaiterHook
            LoggingTensorHook NanLossDuringTrainingError NanTensorHook ProfilerHook SecondOrStepTimer SessionRunArgs
            SessionRunContext SessionRunHook SessionRunValues StepCounterHook StopAtStepHook SummarySaverHook""",
        "v1.input_queues": """batch batch_join input_producer limit_epochs maybe_batch maybe_batch_join
            maybe_shuffle_batch maybe_shuffle_batch_join range_input_producer shuffle_batch shuffle_batch_join
            slice_input_producer string_input_producer""",
        "v1.monitored_sessions": "MonitoredSession MonitoredTrainingSession SingularMonitoredSession",
        "v1.moving_averages": "ExponentialMovingAverage",
        "v1.optimizer_base": "Optimizer",
        "v1.optimizers": """AdadeltaOptimizer AdagradDAOptimizer AdagradOptimizer AdamOptimizer FtrlOptimizer
            GradientDescentOptimizer MomentumOptimizer ProximalAdagradOptimizer ProximalGradientDescentOptimizer
            RMSPropOptimizer assert_global_step create_global_step get_global_step get_or_create_global_step
            global_step""",
        "v1.queue_runners": f"LooperThread {_RUNNERS}",
        "v1.schedules": """cosine_decay cosine_decay_restarts exponential_decay inverse_time_decay linear_cosine_decay
            natural_exp_decay noisy_linear_cosine_decay piecewise_constant polynomial_decay""",
        "v1.session_managers": "ChiefSessionCreator Scaffold SessionCreator SessionManager WorkerSessionCreator",
        "v1.supervisors": "Supervisor basic_train_loop",
        "v1.warm_starts": "VocabInfo init_from_checkpoint warm_start",
    },
    "compat.v1.train.experimental": _SCALING,
    "compat.v1.train.queue_runner": {"v1.queue_runners": _RUNNERS},
    "feature_column": {
        "v1.feature_columns.base": "make_parse_example_spec",
        "v1.feature_columns.categorical": f"{_CATEGORICAL} categorical_column_with_vocabulary_file",
        "v1.feature_columns.dense": f"{_DENSE} shared_embeddings",
    },
    "nn": {"v1.layers.wrappers": _WRAPPERS},
    "python.ops.lookup_ops": {
        "v1.tables": """index_table_from_file index_table_from_tensor index_to_string_table_from_file
            index_to_string_table_from_tensor""",
    },
    "python.ops.rnn": {"v1.layers.recurrences": "_transpose_batch_time=_swapped"},
    "python.ops.rnn_cell_impl": {
        "v1.layers.cells": "LayerRNNCell=RNNCell _zero_state_tensors=zeros_for assert_like_rnncell=need_cell",
    },
    "python.ops.variables": {"v1.partitions": "PartitionedVariable"},
    "python.training.moving_averages": {"v1.moving_averages": "ExponentialMovingAverage assign_moving_average"},
    "queue": _QUEUES,
}
