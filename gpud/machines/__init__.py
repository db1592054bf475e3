"""Pure decisions about machines, and the reconciler that carries them out."""
