"""Copy-on-write: read-only layers that sandboxes share, and the overlays that they see them through."""
