"""Print one digest of every name and content under $WORKSPACE, or under a folder of it.

It does not ask git, whose settings and ignore files are the agent's to write.
"""

import hashlib
import os
import sys
from pathlib import Path

IGNORED = {".git", "__pycache__"}

root = Path(os.environ["WORKSPACE"], *sys.argv[1:])
if not root.is_dir():
    sys.exit(f"{root} is not a folder")
digest = hashlib.sha256()
for path in sorted(root.rglob("*")):
    name = path.relative_to(root)
    if IGNORED.isdisjoint(name.parts) and (path.is_file() or path.is_symlink()):
        content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
print(digest.hexdigest())
