"""A ginfeed plugin with one of each kind: a source, a decoder, an augmenter, a label transform and a mixer."""

from acme_steps import steps, stripes

__all__ = ["steps", "stripes"]
