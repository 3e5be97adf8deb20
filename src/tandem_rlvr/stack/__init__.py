"""The pinned upstream packages: hardware, installation, patches and the environment they run in."""
