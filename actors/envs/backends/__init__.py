"""One module for each environment backend."""
