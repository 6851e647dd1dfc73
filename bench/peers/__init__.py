"""The same models and methods in other software, each at its best fair settings."""
