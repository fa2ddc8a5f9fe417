"""Videos of one episode, with the components' diagnostics."""
