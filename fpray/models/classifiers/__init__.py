"""Classifiers of images, text and tables: opening them, checking them, and their logits and gradients."""
