"""The Keras workloads on other engines: Keras on JAX, ONNX Runtime and OpenVINO."""

import os
import tempfile

import numpy as np
from workloads import RNG, built

THREADS = len(os.sched_getaffinity(0))


def jax_inference(make, batch):
    import jax

    model, batches = built(make, batch)
    state = [[v.value for v in variables] for variables in (model.trainable_variables, model.non_trainable_variables)]
    call = jax.jit(lambda state, x: model.stateless_call(*state, x, training=False)[0])
    return lambda x: call(state, x).block_until_ready(), [(jax.numpy.array(x.numpy()),) for x in batches]


def jax_training(make, batch):
    import jax
    import keras

    model, batches = built(make, batch)
    optimizer, loss_of = keras.optimizers.Adam(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer.build(model.trainable_variables)
    groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables
    state = [[v.value for v in variables] for variables in groups]

    def forward(trainable, others, x, y):
        logits, others = model.stateless_call(trainable, others, x, training=True)
        return loss_of(y, logits), others

    def update(state, x, y):
        (loss, others), gradients = jax.value_and_grad(forward, has_aux=True)(*state[:2], x, y)
        trainable, slots = optimizer.stateless_apply(state[2], gradients, state[0])
        return loss, [trainable, others, slots]

    compiled = jax.jit(update, donate_argnums=0)

    def step(x, y):
        loss, state[:] = compiled(state, x, y)
        return loss.block_until_ready()

    return step, [(jax.numpy.array(x.numpy()), jax.numpy.array(RNG.integers(0, 10, batch))) for x in batches]


def exported(make, batch):
    """The model as ONNX for one batch size, and its inputs."""
    import tensorflow as tf

    model, batches = built(make, batch)
    model(batches[0])
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        model.export(path, "onnx", input_signature=[tf.TensorSpec.from_tensor(batches[0], "x")], verbose=False)
        with open(path, "rb") as file:
            return file.read(), [(x.numpy(),) for x in batches]


def onnx_inference(make, batch):
    import onnxruntime

    model, inputs = exported(make, batch)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would spin through the others' turns
    session = onnxruntime.InferenceSession(model, options)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0], inputs


def openvino_inference(make, batch):
    import openvino

    model, inputs = exported(make, batch)
    core, options = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    compiled = core.compile_model(core.read_model(model, b""), "CPU", options)
    return lambda x: np.asarray(compiled(x)[0]), inputs


BUILDERS = {
    "inference": {"jax": jax_inference, "onnx": onnx_inference, "openvino": openvino_inference},
    "training": {"jax": jax_training},
}
