"""A small shop with one synthetic account. It listens on loopback only."""

import argparse
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

ACCOUNTS = {"tester@shop.test": "not-a-real-password"}

FORM = """<h1>Sign in</h1>{alert}
<form method="post" action="/login">
  <p><label>Email <input name="email" type="email"></label></p>
  <p><label>Password <input name="password" type="password"></label></p>
  <button>{button}</button>
</form>"""

ADDRESSES = """<h1>Addresses</h1>{rows}
<form method="post" action="/addresses"><label>Address <input name="add"></label> <button>Add</button></form>"""
ROW = '<form method="post" action="/addresses">{address} <button name="delete" value="{address}">Delete</button></form>'


class Shop(ThreadingHTTPServer):
    def __init__(self, port, fault=None):
        super().__init__(("127.0.0.1", port), Pages)
        self.fault = fault
        self.visits = 0
        self.addresses = []

    def form(self, alert=""):
        self.visits += 1
        # As if a release came between the first look at the page and the test.
        renamed = self.fault == "renamed-button" and self.visits > 1
        return FORM.format(alert=alert, button="Log in" if renamed else "Sign in")

    def accepts(self, email, password):
        return email in ACCOUNTS and (ACCOUNTS[email] == password or self.fault == "any-password")


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        signed_in = "signed_in=yes" in self.headers.get("Cookie", "")
        if self.path == "/login":
            self.show(self.server.form())
        elif self.path == "/account" and signed_in:
            self.show('<h1>Your account</h1><p>Welcome back.</p><a href="/addresses">Addresses</a>')
        elif self.path == "/addresses" and signed_in:
            rows = "".join(ROW.format(address=escape(each)) for each in self.server.addresses)
            self.show(ADDRESSES.format(rows=rows or "<p>No addresses yet.</p>"))
        elif self.path in ("/", "/account", "/addresses"):
            self.redirect("/login")
        else:
            self.send_error(404)

    def do_POST(self):
        fields = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if self.path == "/addresses":
            gone = [] if self.server.fault == "never-deletes" else fields.get("delete", [])
            self.server.addresses = [each for each in self.server.addresses if each not in gone] + fields.get("add", [])
            self.redirect("/addresses")
        elif self.server.accepts(fields.get("email", [""])[0], fields.get("password", [""])[0]):
            self.redirect("/account", cookie="signed_in=yes")
        else:
            self.show(self.server.form('<p role="alert">Wrong email or password.</p>'))

    def show(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"<!doctype html><title>Shop</title><main>{body}</main>".encode())

    def redirect(self, location, cookie=None):
        self.send_response(303)
        self.send_header("Location", location)
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8765)
    parser.add_argument("--fault", choices=["renamed-button", "any-password", "never-deletes"])
    options = parser.parse_args()
    with Shop(options.port, options.fault) as shop:
        print(f"http://127.0.0.1:{shop.server_port}/login", flush=True)
        shop.serve_forever()
