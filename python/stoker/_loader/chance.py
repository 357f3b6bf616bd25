"""The path by which a pickled, shuffling `Loader` from version 1.0 refers to `RandomState`."""

from .random_state import RandomState as Chance

__all__ = ["Chance"]
