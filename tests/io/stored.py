"""The files that earlier releases wrote, and what they gave."""

import io
import json
import zipfile
from pathlib import Path

V1 = Path(__file__).parents[1] / "stored" / "v1"
V2 = V1.with_name("v2")
EXPECTED = json.loads((V1 / "expected.json").read_text())
ROWS, SCHEMES, RESULTS, *MODELS = map(json.loads, (V2 / "outputs.jsonl").read_text().splitlines())


def rewritten(path, name, change):
    content = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(content, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return content.getvalue()
