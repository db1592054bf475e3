"""Named images: saving, building, copying and deleting them."""
