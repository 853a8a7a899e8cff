"""Built-in augmenters: `@augment.` in gin."""
