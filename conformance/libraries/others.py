"""More libraries that are built on TensorFlow. Run with differ.py."""

import os

import numpy as np
from releases import PROBABILITY, REQUESTS, TF_KERAS, TREE, integers, normal, reset


def program_sonnet_modules():
    import sonnet as snt
    import tensorflow as tf

    class Model(snt.Module):
        def __init__(self):
            super().__init__()
            self.layers = [
                snt.Conv2DTranspose(2, 2),
                snt.GroupNorm(1, slice(1, None), True, True),
                snt.DepthwiseConv2D(1),
            ]
            self.quantizer, self.average = snt.nets.VectorQuantizer(2, 4, 0.25), snt.ExponentialMovingAverage(0.9)

        @tf.function
        def __call__(self, x):
            return self.quantizer(snt.Sequential(self.layers)(x), True)["loss"]

    model, x, optimizer = Model(), tf.constant(normal(2, 3, 3, 1)), snt.optimizers.RMSProp(0.01)
    model(x)
    reset(model.trainable_variables)
    with tf.GradientTape() as tape:
        loss = model(x)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    core = snt.UnrolledLSTM(3)
    core(x[..., 0], core.initial_state(3))
    reset(core.trainable_variables)
    tf.saved_model.save(model, "m")
    loaded, table = tf.saved_model.load("m"), snt.format_variables(model.variables)
    return loaded(x), model.average(loss), core(x[..., 0], core.initial_state(3)), table, snt.BatchApply(tf.tanh)(x)


program_sonnet_modules.imports = ["dm-sonnet==2.0.2", "tabulate==0.10.0", *TREE]


def program_hub_with_keras_models():
    import tensorflow as tf
    import tensorflow_hub as hub
    import tf_keras as keras

    layers, x = keras.layers, normal(8, 3)
    base = keras.Sequential([layers.Dense(4, kernel_regularizer="l2", input_shape=(3,)), layers.BatchNormalization()])
    reset(base.trainable_variables)
    base.save("base", include_optimizer=False)
    model = keras.Sequential([keras.Input((3,)), hub.KerasLayer("base", trainable=True), layers.Dense(1)])
    reset(model.layers[1].weights)
    model.compile("adam", "mse")
    history = model.fit(x, normal(8, 1), 4, 2, shuffle=False, verbose=0).history
    model.save("tuned")
    model.save("tuned.h5")
    loaded = [keras.models.load_model(path, {"KerasLayer": hub.KerasLayer}) for path in ("tuned", "tuned.h5")]
    return history, [each(x) for each in loaded], hub.load("tuned")(tf.constant(x))


program_hub_with_keras_models.imports = ["tensorflow-hub==0.16.1", "setuptools==80.9.0", *TF_KERAS]


def program_tensorflow_datasets():
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow as tf
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    features = tfds.features

    class Shapes(tfds.core.GeneratorBasedBuilder):
        pkg_dir_path = tfds.core.Path(".")
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            parts = {
                "image": features.Image(shape=(4, 4, 3)),
                "label": features.ClassLabel(names=["round", "square"]),
                "text": features.Text(),
                "points": features.Sequence({"at": features.Tensor(shape=(2,), dtype=np.float32)}),
                "rows": features.Sequence(features.Sequence(np.int64)),
            }
            return self.dataset_info_from_configs(
                features=features.FeaturesDict(parts), supervised_keys=("image", "label")
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(10), "test": self._generate_examples(3)}

        def _generate_examples(self, count):
            for n in range(count):
                image, points = integers(256, 4, 4, 3, seed=n).astype("uint8"), [{"at": [n, 1.0]}] * (n % 3)
                yield n, {"image": image, "label": n % 2, "text": f"№{n}", "points": points, "rows": [[n], [1, 2]]}

    builder = Shapes(data_dir="data")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    again = tfds.builder_from_directory(builder.data_dir)
    examples = [{**each, "rows": each["rows"].to_list()} for each in again.as_dataset(split="train[20%:70%]+test")]
    pairs = again.as_dataset(split="train", as_supervised=True).batch(4)
    config = tfds.ReadConfig(add_tfds_id=True, shuffle_seed=1)
    ids = sorted(each["tfds_id"].numpy() for each in again.as_dataset("test", shuffle_files=True, read_config=config))
    partial = tfds.decode.PartialDecoding({"image", "label", "points"})
    whole = tfds.as_numpy(again.as_dataset(split="test", batch_size=-1, decoders=partial))
    return examples, list(tfds.as_numpy(pairs)), int(tf.data.experimental.cardinality(pairs)), ids, whole


program_tensorflow_datasets.imports = (
    """tensorflow-datasets==4.9.10 tensorflow-metadata==1.21.0 etils==1.15.0
    immutabledict==4.3.1 promise==2.3 simple_parsing==0.1.10 toml==0.10.2 tqdm==4.70.2 termcolor==3.4.0 psutil==7.2.2
    importlib_resources==7.1.0 zipp==4.1.2 docstring_parser==0.18.0 googleapis-common-protos==1.76.0 einops==0.8.2
    fsspec==2026.9.0""".split()
    + [*TREE, *TF_KERAS]
)


def program_gpflow():
    import gpflow
    import tensorflow as tf

    x = normal(12, 1).astype(float)
    y = np.sin(2 * x) + 0.1 * normal(12, 1, seed=1)
    exact = gpflow.models.GPR((x, y), gpflow.kernels.Matern52() + gpflow.kernels.Linear())
    gpflow.optimizers.Scipy().minimize(exact.training_loss, exact.trainable_variables, options={"maxiter": 4})
    sparse = gpflow.models.SVGP(gpflow.kernels.RBF(), gpflow.likelihoods.Bernoulli(), x[:4], num_data=12)
    loss = sparse.training_loss_closure((x, (y > 0).astype(float)))
    gpflow.optimizers.NaturalGradient(0.1).minimize(loss, [(sparse.q_mu, sparse.q_sqrt)])
    tf.function(lambda: gpflow.keras.tf_keras.optimizers.legacy.SGD(0.01).minimize(loss, sparse.trainable_variables))
    frozen = gpflow.utilities.freeze(exact)
    frozen.predict = tf.function(frozen.predict_f, input_signature=[tf.TensorSpec([None, 1], tf.float64)])
    tf.saved_model.save(frozen, "m")
    loaded, values = tf.saved_model.load("m"), gpflow.utilities.read_values(exact)
    return exact.predict_y(x[:3]), values, loss(), sparse.posterior().predict_f(x[:2]), loaded.predict(x[:2])


program_gpflow.imports = (
    """gpflow==2.11.2 check_shapes==1.1.1 lark==1.3.1 dropstackframe==0.1.1 multipledispatch==1.0.0
    deprecated==1.3.1 tabulate==0.10.0""".split()
    + PROBABILITY
)


def program_transformers():
    os.environ.update(FORCE_TF_AVAILABLE="1", HF_HUB_OFFLINE="1")
    import tensorflow as tf
    import tf_keras
    import transformers

    sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens, mask = tf.constant(integers(19, 4, 5) + 1, tf.int32), tf.ones((4, 5), tf.int32)
    config = transformers.BertConfig(
        **sizes, intermediate_size=8, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    bert = transformers.TFBertForSequenceClassification(config)
    bert(tokens)
    reset(bert.trainable_variables)
    bert.compile(tf_keras.optimizers.Adam(0.01))
    history = bert.fit({"input_ids": tokens, "attention_mask": mask}, integers(2, 4), shuffle=False, verbose=0).history
    bert.save_pretrained("bert", saved_model=True)
    loaded = transformers.TFAutoModelForSequenceClassification.from_pretrained("bert")
    gpt = transformers.TFGPT2LMHeadModel(transformers.GPT2Config(**sizes, eos_token_id=0, pad_token_id=0))
    gpt(tokens)
    reset(gpt.trainable_variables)
    generated = [gpt.generate(tokens, max_new_tokens=3), gpt.generate(tokens, max_new_tokens=3, num_beams=2)]
    generated.append(tf.function(gpt.generate, jit_compile=True)(tokens, max_new_tokens=3))
    return history, loaded(tokens, mask).logits, [v.name for v in loaded.weights], generated


program_transformers.imports = (
    """transformers==4.46.3 tokenizers==0.20.3 huggingface_hub==0.26.5 safetensors==0.8.0
    regex==2026.12.32 filelock==4.7.0 pyyaml==6.0.5 tqdm==4.70.2 fsspec==2026.9.0""".split()
    + TF_KERAS
)


def program_onnx_export():
    import keras
    import onnxruntime

    layers, x = keras.layers, normal(3, 6, 4)
    stack = [layers.Conv1D(4, 2), layers.Bidirectional(layers.GRU(3, return_sequences=True)), layers.LSTM(2)]
    model = keras.Sequential([keras.Input(x.shape[1:], name="x"), *stack])
    reset(model.trainable_variables)
    model(x)
    model.export("m.onnx", format="onnx", verbose=False)
    session = onnxruntime.InferenceSession("m.onnx")
    return session.run(None, {session.get_inputs()[0].name: x})


program_onnx_export.imports = ["tf2onnx==1.17.0", "onnx==1.24.0", "onnxruntime==1.32.0", *REQUESTS]
