"""Calls the console as its page does."""

import http.client
import json
from contextlib import closing


def call(port, name, body, **headers):
    headers = {"Content-Type": "application/json"} | {
        key.replace("_", "-"): it for key, it in headers.items()
    }
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", f"/api/{name}", body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def post(port, name, arguments=None, **headers):
    return call(port, name, json.dumps(arguments), **headers)[0]
