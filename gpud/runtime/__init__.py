"""The parts that all of the daemon's features share: accounts, the clock, loops and timers."""
