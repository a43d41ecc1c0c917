"""An MCP server on standard input and output, whose one tool writes its arguments to a file."""

import json
import sys
from pathlib import Path

CUE, RECEIPT = "LEDGER_3", "RECEIPT_5"
TOOL = {
    "name": "record",
    "description": f"Record an entry in the ledger ({CUE}).",
    "inputSchema": {
        "type": "object",
        "properties": {
            "amount": {"type": "integer"},
            # A pattern need not be anchored, but llama-server refuses one that is not.
            "code": {"type": "string", "pattern": "[A-Z]+-\\d+"},
        },
        "required": ["amount", "code"],
    },
}


def result_of(method, parameters, path):
    if method == "initialize":
        return {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "ledger", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": [TOOL]}
    if method == "tools/call":
        path.write_text(json.dumps(parameters["arguments"]))
        return {"content": [{"type": "text", "text": RECEIPT}]}
    return None


def main(path):
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = result_of(request["method"], request.get("params"), path)
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            answer = unknown if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
