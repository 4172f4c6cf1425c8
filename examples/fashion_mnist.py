"""Trains a small convolutional network on Fashion-MNIST for two epochs, in plain TensorFlow API.

Fashion-MNIST is by Zalando Research (MIT licence). It is read from Debian's `dataset-fashion-mnist`
package if that is installed, and otherwise downloaded by Keras.
"""

import gzip
from pathlib import Path

import numpy as np
import tensorflow as tf

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_split(name):
    images = gzip.decompress((DEBIAN_FOLDER / f"{name}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DEBIAN_FOLDER / f"{name}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def main():
    splits = (
        map(read_split, ("train", "t10k")) if DEBIAN_FOLDER.exists() else tf.keras.datasets.fashion_mnist.load_data()
    )
    (train_images, train_labels), (test_images, test_labels) = splits
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.25),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train_images[..., None], train_labels, batch_size=64, epochs=2, verbose=2)
    _, accuracy = model.evaluate(test_images[..., None], test_labels, batch_size=250, verbose=0)
    print(f"test accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
