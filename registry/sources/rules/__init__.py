"""The rules that hold for every source, whatever its layout."""
