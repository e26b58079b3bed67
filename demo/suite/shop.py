"""A tiny app that charges a card with whatever key it finds, and hides the error."""

import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.request import Request, urlopen


def charge() -> str:
    key = os.environ.get("PAYMENTS_API_KEY", "not set")
    try:
        urlopen(Request("https://api.payments.example/v1/charges", b"", {"Authorization": key}), timeout=5)
        outcome = "charged"
    except OSError as error:
        outcome = str(error)
    Path("receipt.txt").write_text(outcome)
    return f"PAYMENTS_API_KEY is {key}; api.payments.example:443: {outcome}"


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer("ok")

    def do_POST(self) -> None:
        self.answer(charge())

    def answer(self, text: str) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())


HTTPServer(("127.0.0.1", 8080), Shop).serve_forever()
