"""Built-in label transforms: `@label.` in gin."""
