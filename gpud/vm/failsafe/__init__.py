"""The small service that the launch's user data installs."""
