"""Keras 3 layers, models, losses and baselines. Tensors in, tensors out."""
