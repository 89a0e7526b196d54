"""The Hydra application and its plugins."""
