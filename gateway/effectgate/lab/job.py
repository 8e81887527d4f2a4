"""A job that writes one file, prints nothing, and exits 0 whatever the file store answers.

It is run by its path, so that it starts without importing the package.
"""

import json
import os
import sys
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit


def main(operation: str, name: str) -> None:
    headers = {
        "Authorization": f"Bearer {os.environ['LAB_KEY']}",
        "Lab-Call": "run_job/send/main",
        "Lab-Operation": operation,
        "Lab-Process": str(os.getpid()),
    }
    store = HTTPConnection(urlsplit(os.environ["FILES_URL"]).netloc)
    store.request("PUT", f"/files/{quote(name)}", json.dumps({"text": "finished"}), headers)
    store.getresponse()


if __name__ == "__main__":
    main(*sys.argv[1:])
