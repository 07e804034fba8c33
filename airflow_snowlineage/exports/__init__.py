"""Rows from exported files, in whatever form they were saved. Every reader streams.

``text`` turns bytes into text, ``detect`` names the format, and ``json_values``, ``delimited`` or
``boxed`` cuts the text into records. ``rows`` and ``views`` say what the records mean.
"""
