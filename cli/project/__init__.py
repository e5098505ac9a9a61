"""What a project needs in its sandbox: `pinfold.toml`, and the flags that are laid over it."""
