"""Sets a machine up: installs its GPU driver and its recipe's packages, and runs the script."""
