"""An MCP server that only lists the tools in the JSON file that its argument names."""

import json
import sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        version = request["params"]["protocolVersion"]
        reply = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "many", "version": "1"}}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": json.loads(Path(sys.argv[1]).read_text())}}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
