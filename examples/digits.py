"""Trains a small convolutional network on 1,797 images of handwritten digits, in plain TensorFlow API.

The data is the UCI "Optical Recognition of Handwritten Digits" set by E. Alpaydin and C. Kaynak
(CC BY 4.0), which comes with scikit-learn.
"""

import tensorflow as tf
from sklearn.datasets import load_digits

digits = load_digits()
images, labels = digits.images[..., None] / 16, digits.target
tf.keras.utils.set_random_seed(0)
layers = tf.keras.layers
model = tf.keras.Sequential(
    [
        tf.keras.Input((8, 8, 1)),
        layers.Conv2D(32, 3, padding="same", activation="relu"),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(images[:1500], labels[:1500], batch_size=30, epochs=15, verbose=2)
print(f"test accuracy: {model.evaluate(images[1500:], labels[1500:], verbose=0)[1]:.1%}")
