"""Usage: python3 neighbours.py ADDRESS

Stands in for Glance and Neutron, which Nova asks about each server. Any image exists, and no port.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IMAGE = {"status": "active", "disk_format": "raw", "container_format": "bare", "size": 1}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        *_, folder, name = self.path.partition("?")[0].removesuffix(".json").split("/")
        answer: dict[str, object] = {name.replace("-", "_"): []}
        if folder == "images":
            answer = {**IMAGE, "id": name, "min_disk": 0, "min_ram": 0}
        elif folder == "schemas":
            answer = {"name": "image", "properties": dict.fromkeys([*IMAGE, "id"], {})}
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer((sys.argv[1], 9292), Handler).serve_forever()
