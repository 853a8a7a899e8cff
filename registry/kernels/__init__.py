"""Pure functions of pixels. They draw nothing, so steps share them and tests call them directly."""
