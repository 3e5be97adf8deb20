"""One HTML page that compares arms."""
