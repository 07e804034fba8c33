"""One module for each output format. Each knows every kind of answer."""
