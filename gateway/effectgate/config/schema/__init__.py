"""Models of the configuration file as it is written, with each key's default and help."""
