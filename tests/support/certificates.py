"""TLS certificates, made by the openssl program, and an MJPEG camera that shows one."""

import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import cv2

from support.blobs import blob_frame
from support.servers import HOST, require


class Identity(NamedTuple):
    certificate: Path
    key: Path


def make_identity(folder, name, *, alt_names=None, issuer=None, days=2):
    """Self-signed unless it has an `issuer`. With `days` below 0 it has expired."""

    def openssl(*arguments):
        subprocess.run([require("openssl"), *map(str, arguments)], check=True, capture_output=True)

    made, request = Identity(folder / f"{name}.pem", folder / f"{name}.key"), folder / f"{name}.csr"
    extension = f"subjectAltName={alt_names}" if alt_names else "basicConstraints=CA:TRUE"
    (extensions := folder / f"{name}.ext").write_text(extension)
    new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", made.key)
    openssl("req", "-new", *new_key, "-subj", f"/CN={name}", "-out", request)
    signer = ("-CA", issuer.certificate, "-CAkey", issuer.key) if issuer else ("-signkey", made.key)
    openssl(
        "x509",
        "-req",
        "-in",
        request,
        *signer,
        "-days",
        days,
        "-extfile",
        extensions,
        "-out",
        made.certificate,
    )
    return made


@contextmanager
def mjpeg_camera(identity=None, redirect=None):
    """Gives its port, and the list of the logins that have reached its pictures."""
    logins, jpeg = [], cv2.imencode(".jpg", blob_frame({(1, 1): "red"}))[1].tobytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith(".m3u8"):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n")
                return
            login = self.headers.get("Authorization")
            logins.extend(filter(None, [login]))
            self.send_response(302 if redirect else 200 if login else 401)
            self.send_header("Location", redirect or "")
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            with suppress(OSError):
                while login:
                    head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                    time.sleep(0.002)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.handle_error = lambda *_: None
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, logins
        finally:
            server.shutdown()
