"""HTTP for both proxies: serving a sandbox's requests, and dialling out."""
