"""The terminal UI."""

import os

# A key press takes two or three frames to show, which is noticeable at Textual's default of 60.
# The higher rate costs nothing at rest, as no frame is drawn while nothing changes.
os.environ.setdefault("TEXTUAL_FPS", "240")
