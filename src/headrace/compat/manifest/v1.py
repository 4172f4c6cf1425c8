"""What tf.compat.v1 has of its own. `v1_shared` gives the rest."""

NAMES = {
    "": {"v1.graphs": "Graph"},
    "compat.v1": {
        "api.random": "get_seed",
        "v1.graphs": """GraphKeys add_to_collection add_to_collections disable_eager_execution
            enable_eager_execution
            executing_eagerly_outside_functions get_collection get_collection_ref get_default_graph name_scope
            placeholder_with_default reset_default_graph""",
        "v1.initializers": """constant_initializer=Constant glorot_normal_initializer=GlorotNormal
            glorot_uniform_initializer=GlorotUniform""",
        "v1.operations": """arg_max arg_min cond div multinomial py_func to_bfloat16 to_complex128 to_complex64
            to_double to_float to_int32 to_int64 where while_loop""",
        "v1.sessions": "InteractiveSession Session get_default_session",
        "v1.variable_scopes": "AUTO_REUSE VariableScope get_variable get_variable_scope make_template variable_scope",
        "v1.variables": """Variable all_variables=global_variables assign assign_add assign_sub global_variables
            global_variables_initializer initialize_all_variables=global_variables_initializer
            initialize_local_variables=local_variables_initializer initialize_variables=variables_initializer
            local_variables model_variables moving_average_variables scatter_add scatter_div scatter_max scatter_min
            scatter_mul scatter_nd_add scatter_nd_sub scatter_nd_update scatter_sub scatter_update
            trainable_variables""",
    },
    "compat.v1.gfile": {
        "v1.files": """Copy DeleteRecursively Exists Glob IsDirectory ListDirectory MakeDirs MkDir Remove Rename
            Stat Walk""",
        "api.gfile": "FastGFile=GFile",
    },
    "compat.v1.image": {"v1.operations": "resize_bilinear resize_nearest_neighbor"},
    "compat.v1.initializers": {
        "v1.initializers": """he_normal he_uniform lecun_normal lecun_uniform ones=Ones random_normal=RandomNormal
            random_uniform=RandomUniform truncated_normal=TruncatedNormal variance_scaling=VarianceScaling
            zeros=Zeros""",
        "v1.variables": """local_variables=local_variables_initializer tables_initializer
            variables=variables_initializer""",
    },
    "compat.v1.logging": {
        "v1.logs": """DEBUG ERROR FATAL INFO WARN debug error fatal get_verbosity info log set_verbosity
            warn=warning warning"""
    },
    "compat.v1.losses": {
        "v1.losses": """Reduction absolute_difference add_loss compute_weighted_loss get_losses get_regularization_loss
            get_regularization_losses get_total_loss hinge_loss huber_loss log_loss mean_squared_error
            sigmoid_cross_entropy softmax_cross_entropy sparse_softmax_cross_entropy"""
    },
    "compat.v1.metrics": {
        "v1.metrics": """accuracy false_negatives false_positives mean mean_absolute_error mean_squared_error precision
            recall root_mean_squared_error true_negatives true_positives"""
    },
    "compat.v1.nn": {
        "v1.operations": """dropout relu_layer softmax_cross_entropy_with_logits
            softmax_cross_entropy_with_logits_v2 xw_plus_b"""
    },
    "compat.v1.random": {"api.random": "set_random_seed=set_seed"},
    "compat.v1.sparse": {"api.sparse.layout": "merge", "api.sparse.tensor": "placeholder"},
    "compat.v1.train": {
        "formats.schemas": "SaverDef",
        "saving.checkpoint_state": "checkpoint_exists",
        "v1.optimizers": """AdadeltaOptimizer AdagradOptimizer AdamOptimizer GradientDescentOptimizer MomentumOptimizer
            Optimizer RMSPropOptimizer create_global_step get_global_step get_or_create_global_step global_step
            ExponentialMovingAverage""",
        "v1.saver": "Saver",
        "v1.schedules": """cosine_decay exponential_decay inverse_time_decay natural_exp_decay piecewise_constant
            polynomial_decay""",
    },
}
