"""One-way copies between folders, machines and buckets.

The source and the destination are a sync's two ends. An end's top is the path that the user named,
and every name is relative to it. A stamp identifies one version of a file: its size and times, or
an object's ETag.
"""
