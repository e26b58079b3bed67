// An API for the far side. Usage: node api.cjs ADDRESS KEY CERTIFICATE LOG
// Port 443 speaks HTTP/2 and HTTP/1.1, 8443 only HTTP/1.1, and 80 has no TLS. Each request is a line of the log.
const crypto = require("node:crypto");
const fs = require("node:fs");
const zlib = require("node:zlib");

const [address, key, cert, log] = process.argv.slice(2);
const tls = { key: fs.readFileSync(key), cert: fs.readFileSync(cert) };
const pause = () => new Promise((done) => setTimeout(done, 30));
let release = () => {};
let lastKey = "";

function note(request, body) {
  const { method, url, headers, rawHeaders, httpVersion: version } = request;
  const line = { method, url, headers, rawHeaders, version, size: body.length, link: request.socket.remotePort };
  fs.appendFileSync(log, JSON.stringify(line) + "\n");
}

async function answer(request, response) {
  const chunks = [];
  await new Promise((done) => request.on("data", (chunk) => chunks.push(chunk)).on("end", done));
  const body = Buffer.concat(chunks);
  note(request, body);
  const [route, argument] = request.url.split("?")[0].split("/").slice(2);
  const key = request.headers.authorization ?? "";
  lastKey = key || lastKey;
  if (route === "events") {
    response.writeHead(200, { "content-type": "text/event-stream" }).write("data: first\n\n");
    release = () => response.end("data: last\n\n");
  } else if (route === "release") {
    release();
    response.end();
  } else if (route === "packed") {
    const pack = { gzip: zlib.gzipSync, br: zlib.brotliCompressSync }[argument];
    response.writeHead(200, { "content-encoding": argument }).end(pack("-".repeat(100000) + key));
  } else if (route === "slowly") {
    response.writeHead(200, { "content-length": key.length });
    for (const part of key.match(/.{1,9}/g)) await pause(response.write(part));
    response.end();
  } else if (route === "encoded") {
    response.end([Buffer.from(key).toString("base64"), encodeURIComponent(key), Buffer.from(key).toString("hex")].join(" "));
  } else if (route === "words") {
    const words = key.split(" ").at(-1);
    response.end([words, ...Buffer.from(words, "base64").toString().split(":")].join(" "));
  } else if (route === "last") {
    response.end(lastKey);
  } else if (route === "ranged") {
    const text = "-".repeat(500) + key + "+".repeat(500);
    const [, first, wanted] = /^bytes=(\d+)-(\d+)$/.exec(request.headers.range) ?? [];
    if (!first) return response.end(text);
    const last = Math.min(wanted, text.length - 1);
    response.writeHead(206, { "content-range": `bytes ${first}-${last}/${text.length}` }).end(text.slice(first, last + 1));
  } else if (request.headers.host === "api.stripe.com") {
    const headers = { "content-type": "application/json", "request-id": "req_1" };
    const charge = { id: "ch_1", object: "charge", amount: Number(new URLSearchParams(`${body}`).get("amount")), paid: true };
    response.writeHead(200, headers).end(JSON.stringify(charge));
  } else if (route === "mebibytes") {
    const block = Buffer.alloc(1 << 20, "data ");
    await require("node:stream/promises").pipeline(Array(Number(argument)).fill(block).values(), response);
  } else if (route === "hang-up") {
    request.socket.destroy();
  } else if (route !== "never") {
    const headers = { "x-you": key, "alt-svc": 'h3=":443"', "content-type": "application/json" };
    Object.entries(headers).forEach(([name, value]) => response.setHeader(name, value));
    response.end(JSON.stringify({ you: key, size: body.length, url: request.url }));
  }
}

// Greets with the Authorization header in two fragments, and then sends back each frame's bytes.
function upgrade(request, socket) {
  note(request, "");
  const accept = crypto.createHash("sha1").update(request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
  const greeting = Buffer.from(`${request.headers.authorization} p`);
  socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept.digest("base64")}\r\n\r\n`);
  socket.write(Buffer.from([0x01, 5, ...greeting.subarray(0, 5), 0x80, greeting.length - 5, ...greeting.subarray(5)]));
  socket.on("error", () => {}).pipe(socket);
}

const servers = [
  [require("node:http2").createSecureServer({ ...tls, allowHTTP1: true }), 443],
  [require("node:https").createServer(tls).on("upgrade", upgrade), 8443],
  [require("node:http").createServer(), 80],
];
const listening = servers.map(([server, port]) => {
  server.on("request", (request, response) => answer(request, response).catch(() => {}));
  return new Promise((done) => server.listen(port, address, done));
});
Promise.all(listening).then(() => console.log("ready"));
