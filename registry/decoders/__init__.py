"""Built-in decoders: `@decode.` in gin."""
