// An HTTP server on Node's event loop. Its handler does what its environment says.
const crypto = require("crypto");
const fs = require("fs");
const http = require("http");
const https = require("https");

const { PORT, REPLY_KB = 1, ROUNDS, SYNC, SLEEP_MS, CALL, TLS } = process.env;
const reply = Buffer.alloc(1000 * REPLY_KB);
const journal = fs.openSync("journal", "w");
const agent = new http.Agent({ keepAlive: true });

async function work() {
  if (ROUNDS) crypto.pbkdf2Sync("password", "salt", Number(ROUNDS), 32, "sha512");
  if (SYNC) {
    fs.writeSync(journal, "entry", 0);
    fs.fdatasyncSync(journal);
  }
  if (SLEEP_MS) await new Promise((done) => setTimeout(done, SLEEP_MS));
  if (CALL) await new Promise((done) => http.get(CALL, { agent }, (answer) => answer.resume().on("end", done)));
}

function handle(request, response) {
  request.resume().on("end", async () => {
    await work();
    response.end(reply);
  });
}

const keys = () => ({ key: fs.readFileSync("key.pem"), cert: fs.readFileSync("certificate.pem") });
(TLS ? https.createServer(keys(), handle) : http.createServer(handle)).listen(PORT);
