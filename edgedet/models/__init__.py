"""The two model families. `config`, `names` and `grid` need no torch; the rest does."""
