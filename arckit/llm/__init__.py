"""The ARChitects' method. torch loads only with the modules that need it."""
