"""The numbered views, one for each tab."""
