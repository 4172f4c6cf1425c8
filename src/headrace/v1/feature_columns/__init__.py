"""tf.feature_column: descriptions of how features become the inputs of a model."""
