"""A Singer tap or an Airbyte source that prints what a test has put in `script.json`, and records how it was called."""

import json
import sys
import time
from pathlib import Path

script = json.loads(Path("script.json").read_text())
arguments = sys.argv[1:]
if "--discover" in arguments or "discover" in arguments:
    print("starting up")
    print(json.dumps(script["catalog"], indent=2 if "--discover" in arguments else None))
    sys.exit()

files = {name[2:]: Path(arguments[index + 1]) for index, name in enumerate(arguments) if name.startswith("--")}
call = {name: path.read_text() for name, path in files.items()}
call |= {"path": str(files["config"]), "mode": oct(files["config"].stat().st_mode & 0o777)}
# Outside the project, since the config may hold a secret.
with Path("../calls.jsonl").open("a") as calls:
    print(json.dumps(call), file=calls)
for line in script["lines"]:
    print(line if isinstance(line, str) else json.dumps(line), flush=True)
time.sleep(script["sleep"])
sys.exit(script["exit"])
