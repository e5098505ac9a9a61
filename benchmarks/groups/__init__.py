"""The rows of `make bench`. A group is a function that takes a fresh daemon's socket and yields its rows."""
