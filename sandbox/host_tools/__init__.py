"""Finds the toolchains, dependencies and package caches that a sandbox may borrow from the host."""
