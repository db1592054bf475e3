"""The dialogs that ask for confirmation or details before a change."""
