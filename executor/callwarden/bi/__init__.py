"""Loads the models in models/, and runs the analytics tools on them."""
