"""tf.nn and tf.random."""

NAMES = {
    "math": {"api.nn": "log_softmax softmax"},
    "nn": {
        "api.convolution": """avg_pool avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv2d_transpose conv3d
            conv_transpose convolution depthwise_conv2d max_pool max_pool1d max_pool2d max_pool3d separable_conv2d""",
        "api.nn": """batch_normalization bias_add dropout elu embedding_lookup gelu l2_loss leaky_relu log_softmax
            moments relu relu6 selu sigmoid_cross_entropy_with_logits silu softmax softmax_cross_entropy_with_logits
            sparse_softmax_cross_entropy_with_logits swish=silu""",
    },
    "nn.experimental": {"api.nn": "stateless_dropout"},
    "random": {
        "api.random": """normal set_seed shuffle stateless_normal stateless_truncated_normal stateless_uniform
            truncated_normal uniform""",
    },
    "random.experimental": {"api.random": "stateless_shuffle"},
}
