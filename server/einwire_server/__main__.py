"""The process that `einwire.local()` starts. Its arguments are a folder and options in JSON."""

import json
import sys

from .launch import serve_privately

if __name__ == "__main__":
    serve_privately(sys.argv[1], json.loads(sys.argv[2]))
