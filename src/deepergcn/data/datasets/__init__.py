"""One module for each dataset or format of users' files.

A file reader's module is named after the `kind` in its reader state, and defines `read_inputs(state, path)`.
"""
