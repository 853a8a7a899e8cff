"""Built-in mixers: `@mix.` in gin."""
