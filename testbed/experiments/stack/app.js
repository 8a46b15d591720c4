// The shop's `search` on Node, with a pool of connections to PostgreSQL and one to Redis. See app.py.
// It makes its two calls in parallel.
const fs = require("fs");
const http = require("http");
const net = require("net");

const READY = "Z\0\0\0\x05I";
const idle = { 5432: [], 6379: [] };

// The wall clock has only milliseconds, so the fine clock is set by the least lag over many of its ticks.
let originMs = 0;
for (const end = Date.now() + 100; Date.now() < end; ) originMs = Math.max(originMs, Date.now() - performance.now());
const nowUs = () => Math.round(1000 * (originMs + performance.now()));

function log(serverPort, clientPort, startUs, request) {
  if (fs.existsSync("trace.csv")) fs.appendFileSync("trace.csv", `${serverPort},${clientPort},${startUs},${nowUs()},${request}\n`);
}

const framed = (body) => `\0\0\0${String.fromCharCode(4 + body.length)}${body}`;

function exchange(socket, message, ending) {
  return new Promise((done) => {
    let answer = "";
    socket.on("data", function take(data) {
      if ((answer += data).endsWith(ending)) done(socket.off("data", take));
    });
    socket.write(message, "latin1");
  });
}

async function connect(port) {
  const host = process.env[port == 5432 ? "DATABASE" : "CACHE"];
  const socket = net.connect({ host, port, noDelay: true }).setEncoding("latin1");
  return port == 5432 ? exchange(socket, framed("\0\x03\0\0user\0shop\0database\0postgres\0\0"), READY) : socket;
}

async function call(port, message, ending, request) {
  const socket = idle[port].pop() ?? (await connect(port));
  const startUs = nowUs();
  await exchange(socket, message, ending);
  log(port, socket.localPort, startUs, request);
  idle[port].push(socket);
}

http
  .createServer({ keepAliveTimeout: 75000 }, async ({ url, socket }, response) => {
    const [startUs, [, , number, request]] = [nowUs(), url.split("/")];
    const seconds = (0.1 + 0.3 * Math.random()).toFixed(3);
    await Promise.all([
      call(6379, `INCR views:${number}\r\n`, "\r\n", request),
      call(5432, "Q" + framed(`SELECT pg_sleep(${seconds})\0`), READY, request),
    ]);
    log(8000, socket.remotePort, startUs, request);
    response.end("found");
  })
  .listen(8000, "0.0.0.0");
