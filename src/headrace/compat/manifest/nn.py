"""tf.nn, tf.random and tf.quantization."""

_SAMPLERS = "all_candidate_sampler fixed_unigram_candidate_sampler learned_unigram_candidate_sampler"
_GENERATORS = "Generator create_rng_state get_global_generator set_global_generator"

NAMES = {
    "": {
        "api.blocks": "batch_to_space required_space_to_batch_paddings space_to_batch space_to_batch_nd=space_to_batch",
        "api.distributions": "random_index_shuffle",
    },
    "compat.v1.nn": {"api.normalization": "fused_batch_norm"},
    "math": {"api.nn": "log_softmax softmax zero_fraction"},
    "nn": {
        "api.blocks": "depth_to_space space_to_batch space_to_depth with_space_to_batch",
        "api.convolution": """atrous_conv2d atrous_conv2d_transpose avg_pool avg_pool1d avg_pool2d avg_pool3d conv1d
            conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose conv_transpose convolution depthwise_conv2d
            depthwise_conv2d_backprop_filter depthwise_conv2d_backprop_input dilation2d erosion2d fractional_avg_pool
            fractional_max_pool max_pool max_pool1d max_pool2d max_pool3d max_pool_with_argmax pool separable_conv2d""",
        "api.candidates": f"{_SAMPLERS} compute_accidental_hits nce_loss sampled_softmax_loss",
        "api.ctc": "collapse_repeated ctc_beam_search_decoder ctc_greedy_decoder ctc_loss ctc_unique_labels",
        "api.embeddings": "embedding_lookup embedding_lookup_sparse safe_embedding_lookup_sparse",
        "distribute.losses": "compute_average_loss scale_regularization_loss",
        "api.losses": """l2_loss log_poisson_loss sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits
            sparse_softmax_cross_entropy_with_logits weighted_cross_entropy_with_logits""",
        "api.nn": """bias_add crelu dropout elu gelu leaky_relu log_softmax relu relu6 selu silu softmax swish=silu
            isotonic_regression zero_fraction""",
        "api.normalization": """batch_norm_with_global_normalization batch_normalization local_response_normalization
            lrn=local_response_normalization moments normalize_moments sufficient_statistics weighted_moments""",
    },
    "nn.experimental": {"api.nn": "general_dropout stateless_dropout"},
    "quantization": {
        "api.quantization": """dequantize fake_quant_with_min_max_args fake_quant_with_min_max_args_gradient
            fake_quant_with_min_max_vars fake_quant_with_min_max_vars_gradient fake_quant_with_min_max_vars_per_channel
            fake_quant_with_min_max_vars_per_channel_gradient quantize quantize_and_dequantize
            quantize_and_dequantize_v2 quantized_concat""",
    },
    "random": {
        "api.candidates": f"{_SAMPLERS} log_uniform_candidate_sampler uniform_candidate_sampler",
        "api.distributions": """categorical gamma poisson stateless_binomial stateless_categorical stateless_gamma
            stateless_parameterized_truncated_normal stateless_poisson""",
        "api.generators": _GENERATORS,
        "api.random": """Algorithm fold_in normal set_seed shuffle split stateless_normal stateless_truncated_normal
            stateless_uniform truncated_normal uniform""",
    },
    "random.experimental": {
        "api.distributions": "index_shuffle",
        "api.generators": _GENERATORS,
        "api.random": "Algorithm stateless_fold_in=fold_in stateless_shuffle stateless_split=split",
    },
}
