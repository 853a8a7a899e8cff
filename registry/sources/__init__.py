"""Built-in sources: `SOURCE:LOCATION` in `data`."""
