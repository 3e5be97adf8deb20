"""A chat endpoint on localhost that misbehaves as it is told to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def mock_endpoint(continues="when asked", trims=False, usage=True):
    """`script` holds the next replies: an HTTP status, or a text and a finish reason. A character counts as a token."""
    state = SimpleNamespace(script=[], requests=[], likeliest=None)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(asked | {"key": self.headers["Authorization"]})
            reply = state.script.pop(0) if state.script else ("ok", "stop")
            if isinstance(reply, int):
                return self.send(reply, {"error": {"message": f"no, {self.headers['Authorization']}"}})
            is_open = {"when asked": asked.get("continue_final_message"), "always": True, "never": False}[continues]
            last = asked["messages"][-1]
            written = last["content"].strip() if trims else last["content"]
            prompt = 10 + (len(written) + (0 if is_open else 4) if last["role"] == "assistant" else 0)
            text, reason = reply
            counts = {"prompt_tokens": prompt, "completion_tokens": 0 if text is None else len(text) + 1}
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
            if asked.get("logprobs") and state.likeliest:
                top = [{"token": token, "logprob": each} for token, each in state.likeliest(last["content"]).items()]
                choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top}]}
            self.send(200, {"choices": [choice] if reason else [], "usage": counts if usage else None})

        def send(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.name = f"mock@http://127.0.0.1:{server.server_port}/v1"
        try:
            yield state
        finally:
            server.shutdown()
