"""The program that runs on each VM. Standard library only, Python 3.8 and later."""
