"""tf.nn, tf.random and tf.quantization."""

NAMES = {
    "": {
        "api.blocks": "batch_to_space required_space_to_batch_paddings space_to_batch space_to_batch_nd=space_to_batch",
    },
    "compat.v1.nn": {"api.normalization": "fused_batch_norm"},
    "math": {"api.nn": "log_softmax softmax zero_fraction"},
    "nn": {
        "api.blocks": "depth_to_space space_to_batch space_to_depth with_space_to_batch",
        "api.convolution": """atrous_conv2d atrous_conv2d_transpose avg_pool avg_pool1d avg_pool2d avg_pool3d conv1d
            conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose conv_transpose convolution depthwise_conv2d
            depthwise_conv2d_backprop_filter depthwise_conv2d_backprop_input dilation2d erosion2d fractional_avg_pool
            fractional_max_pool max_pool max_pool1d max_pool2d max_pool3d max_pool_with_argmax pool separable_conv2d""",
        "api.embeddings": "embedding_lookup",
        "api.losses": """l2_loss log_poisson_loss sigmoid_cross_entropy_with_logits softmax_cross_entropy_with_logits
            sparse_softmax_cross_entropy_with_logits weighted_cross_entropy_with_logits""",
        "api.nn": """bias_add crelu dropout elu gelu leaky_relu log_softmax relu relu6 selu silu softmax swish=silu
            zero_fraction""",
        "api.normalization": """batch_norm_with_global_normalization batch_normalization local_response_normalization
            lrn=local_response_normalization moments normalize_moments sufficient_statistics weighted_moments""",
    },
    "nn.experimental": {"api.nn": "general_dropout stateless_dropout"},
    "random": {
        "api.random": """normal set_seed shuffle stateless_normal stateless_truncated_normal stateless_uniform
            truncated_normal uniform""",
    },
    "random.experimental": {"api.random": "stateless_shuffle"},
}
