"""The registry, the contracts that steps and sources keep, and the built-in ones."""
