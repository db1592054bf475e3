"""What every feature of the daemon runs on."""
