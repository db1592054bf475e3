"""The socket methods for offers and quotas."""
