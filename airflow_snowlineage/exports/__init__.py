"""Read rows from exported files, in whatever form they were saved. Every reader streams.

``reader`` is the way in. It gets a file's text from ``text``, detects the format, has
``json_values`` or ``tables`` cut the text into ``records``, and parses those.
"""
