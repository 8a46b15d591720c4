"""An OTLP/HTTP receiver on OpenTelemetry's own protobuf definitions.

`receiver.py serve PORT FILE [CERTIFICATE KEY]` appends each span that it is sent to FILE, as a line of JSON. The path's
first part picks its manners: /stall never answers, /busy answers 503 to every other request, and /partial rejects one span.
`receiver.py read FILE` prints the same of a file of OTLP JSON. Either refuses a field that OTLP lacks.
"""

import base64
import gzip
import itertools
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest, ExportTraceServiceResponse


def from_json(text, message):
    """OTLP spells ids in hexadecimal, where protobuf's own JSON has base64."""

    def respell(fields):
        for name in {"traceId", "spanId", "parentSpanId"} & fields.keys():
            fields[name] = base64.b64encode(bytes.fromhex(fields[name])).decode()
        return fields

    return json_format.ParseDict(json.loads(text, object_hook=respell), message)


def values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


def lines(request, **more):
    for program in request.resource_spans:
        for span in (span for scope in program.scope_spans for span in scope.spans):
            assert (len(span.trace_id), len(span.span_id)) == (16, 8)
            own = {
                "name": span.name,
                "kind": span.SpanKind.Name(span.kind),
                "status": span.status.StatusCode.Name(span.status.code),
                "trace": span.trace_id.hex(),
                "span": span.span_id.hex(),
                "parent": span.parent_span_id.hex(),
                "link": "".join(link.span_id.hex() for link in span.links),
                "start_us": span.start_time_unix_nano // 1000,
                "end_us": span.end_time_unix_nano // 1000,
            }
            yield json.dumps(values(program.resource.attributes) | values(span.attributes) | own | more) + "\n"


class Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    requests = itertools.count()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.startswith("/stall"):
            return time.sleep(120)
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        is_traces = self.path.endswith("/v1/traces")
        if is_traces and self.path.startswith("/busy") and next(self.requests) % 2 == 0:
            return self.answer(503, b"")
        request = ExportTraceServiceRequest() if is_traces else ExportMetricsServiceRequest()
        if self.headers["Content-Type"] == "application/json":
            from_json(body, request)
        else:
            request.ParseFromString(body)
        response = ExportTraceServiceResponse()
        with open(self.server.file, "a") as file:
            if is_traces:
                file.write("".join(lines(request, authorization=self.headers["Authorization"])))
                response.partial_success.rejected_spans = int(self.path.startswith("/partial"))
            else:
                file.write(json.dumps({"metrics": len(request.resource_metrics[0].scope_metrics[0].metrics)}) + "\n")
        self.answer(200, response.SerializeToString())

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(port, file, *certificate_and_key):
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Receiver)
    server.file = file
    if certificate_and_key:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate_and_key)
        context.load_verify_locations(certificate_and_key[0])
        context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()


def read(file):
    for line in open(file):
        sys.stdout.writelines(lines(from_json(line, ExportTraceServiceRequest())))


{"serve": serve, "read": read}[sys.argv[1]](*sys.argv[2:])
