"""ginfeed."""
