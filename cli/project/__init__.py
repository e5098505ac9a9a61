"""What a project needs in its sandbox: the flags that say so, `pinfold.toml`, and the commands on that file."""
