"""A throwaway MinIO server on loopback, and a stand-in for what MinIO will not store or do."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, quote_plus, unquote

from tests.support import eventually, free_port

KEY, SECRET = "test-access-key", "test-secret-key"


def variables(endpoint):
    """With these, no client looks anywhere else for keys or a server."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }


class Minio:
    program = shutil.which("minio")

    def __init__(self, folder=None):
        from botocore.config import Config
        from botocore.session import Session

        self._own_folder = None if folder else tempfile.mkdtemp()
        self.port, self._names = free_port(), count()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        own = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        folder = folder or self._own_folder
        self.process = subprocess.Popen(
            [self.program, "server", f"{folder}/data", "--address", f"127.0.0.1:{self.port}", "--quiet"],
            env={"HOME": str(folder), "PATH": os.environ["PATH"], "MINIO_CALLHOME_ENABLE": "off"} | own,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        eventually(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, "the server stopped"
        try:
            return self.client.list_buckets()
        except Exception:
            return False

    def new_bucket(self):
        self.client.create_bucket(Bucket=(name := f"bucket{next(self._names)}"))
        return name

    def close(self):
        self.process.kill()
        self.process.wait()
        if self._own_folder:
            shutil.rmtree(self._own_folder)


class StandIn(ThreadingHTTPServer):
    """One bucket, of any name. `fault` is asked before each answer, and may give a status in its place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answers)
        self.objects, self.page, self.fault, self.asked = {}, 3, lambda _: None, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


def _etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class _Answers(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def log_message(self, *_):
        pass

    def _send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.server.asked.append(unquote(self.path))
        if status := self.server.fault(self):
            return self._send(status, b"<Error><Code>SlowDown</Code></Error>")
        if query:
            return self._list(dict(parse_qsl(query)))
        if (content := self.server.objects.get(unquote(path.split("/", 2)[2]))) is None:
            return self._send(404)
        if self.headers.get("If-Match", _etag(content)) != _etag(content):
            return self._send(412)
        facts = {"ETag": _etag(content), "Last_Modified": formatdate(1_700_000_000, usegmt=True)}
        if not self.headers["Range"]:
            return self._send(200, content, **facts)
        start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        status = 206 if start < len(content) else 416
        return self._send(status, content[start : end + 1], Content_Range=f"bytes */{len(content)}", **facts)

    do_HEAD = do_GET

    def _list(self, query):
        prefix, objects, found = query.get("prefix", ""), dict(self.server.objects), {}
        for key in sorted(key for key in objects if key.startswith(prefix)):
            folder, slash, _ = key[len(prefix) :].partition("/")
            found[prefix + folder + slash] = (
                f"<CommonPrefixes><Prefix>{quote_plus(prefix + folder + slash)}</Prefix></CommonPrefixes>"
                if slash
                else f"<Contents><Key>{quote_plus(key)}</Key><Size>{len(objects[key])}</Size>"
                f"<LastModified>2023-11-14T22:13:20.000Z</LastModified><ETag>{_etag(objects[key])}</ETag></Contents>"
            )
        start = int(query.get("continuation-token", 0))
        end = start + min(self.server.page, int(query["max-keys"]))
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{end}</NextContinuationToken>"
        body = (
            "<EncodingType>url</EncodingType>"
            + "".join(list(found.values())[start:end])
            + more * (end < len(found))
        )
        self._send(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())
